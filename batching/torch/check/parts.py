"""Finding each item's part of an output or a batch, by comparing shapes between calls."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, unpack_sequence

from ...collate.unpack import unpack

_EDGE_FRAMES = 2  # what a strided layer's rounding may add to or take from a row
_DEEPEST = 12  # objects may refer to each other in a circle

# Values that hold no tensor, and are compared with ``==``.
_PLAIN = (
    *(str, bytes, type(None), range, set, frozenset, PurePath),
    *(enum.Enum, type, torch.dtype, torch.device),
)

# One item's tensors and plain values, by their names in messages, such as "output['scores']".
Part = dict[str, Any]


class Call(NamedTuple):
    """A value that was made for some items: a collated batch, or a model's output.

    Attributes:
        value: That value.
        size: The number of items.
        packing: Their packing, if they lie in rows.
    """

    value: Any
    size: int
    packing: Mapping[str, Any] | None


class Parts:
    """Splits the values of several calls, some of which must have other numbers of items.

    Attributes:
        of_calls: For each call, each item's part.
        unseen: What could not be split or looked into, as sentences.
    """

    def __init__(self, calls: list[Call], name: str) -> None:
        self._calls = calls
        self.of_calls: list[list[Part]] = [[{} for _ in range(call.size)] for call in calls]
        self.unseen: list[str] = []
        self._split([call.value for call in calls], name, _DEEPEST)

    def _split(self, values: list[Any], name: str, depth: int) -> None:
        first = values[0]
        if all(isinstance(value, (numbers.Number, np.generic, *_PLAIN)) for value in values):
            return  # such as a mean loss, which belongs to no item
        if isinstance(first, PackedSequence):
            self._add([unpack_sequence(value) for value in values], name)
        elif all(map(_is_numeric_array, values)):
            self._split_tensors([_as_tensor(value) for value in values], name)
        elif all(map(_has_entries, values, self._calls)):
            self._add(values, name)
        else:
            self._split_fields(values, name, depth)

    def _split_fields(self, values: list[Any], name: str, depth: int) -> None:
        fields = [each for each in map(fields_of, values) if each is not None]
        if len(fields) < len(values) or not depth:
            self.unseen.append(_opaque(name, values[0]))
        elif any(each.keys() != fields[0].keys() for each in fields):
            self.unseen.append(f"{name} has other entries for other items, but not one for each")
        else:
            for key in fields[0]:
                self._split([each[key] for each in fields], name + key, depth - 1)

    def _split_tensors(self, tensors: list[Tensor], name: str) -> None:
        pairs = list(zip(self._calls, tensors, strict=True))
        if _lie_in_rows(self._calls, tensors):
            try:
                self._add([unpack(tensor, call.packing or {}) for call, tensor in pairs], name)
            except ValueError as error:
                self.unseen.append(f"{name} cannot be unpacked: {error}")
            return

        # A model that squeezes its output loses the items' axis of a single item.
        axes = max(tensor.ndim for tensor in tensors)
        for axis in range(axes):
            whole = [each.unsqueeze(axis) if each.ndim == axes - 1 else each for each in tensors]
            sizes = [each.shape[axis] if each.ndim == axes else None for each in whole]
            if sizes == [call.size for call in self._calls]:
                self._add([each.unbind(axis) for each in whole], name)
                return

        # What has one shape for any batch, such as a mean loss, belongs to no item.
        if len({tensor.shape for tensor in tensors}) > 1:
            call, tensor = max(pairs, key=lambda pair: pair[0].size)
            self.unseen.append(
                f"{name} has shape {tuple(tensor.shape)} for {call.size} items, and no axis of it "
                "counts the items"
            )

    def _add(self, entries_of_calls: list[Any], name: str) -> None:
        for parts, entries in zip(self.of_calls, entries_of_calls, strict=True):
            for part, entry in zip(parts, entries, strict=True):
                for key, leaf in leaves(entry, name):
                    if isinstance(leaf, (Tensor, *_PLAIN)):
                        part[key] = leaf
                    else:
                        self.unseen.append(_opaque(key, leaf))


def leaves(value: Any, name: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """All that a value holds, by name. Numbers, and lists of them, come as tensors."""
    if _is_numeric_array(value):
        yield name, _as_tensor(value)
    elif isinstance(value, numbers.Number | np.bool_) or _is_list_of_numbers(value):
        yield name, _as_tensor(np.array(value))
    elif isinstance(value, _PLAIN) or not depth or (fields := fields_of(value)) is None:
        yield name, value
    else:
        for key, field in fields.items():
            yield from leaves(field, name + key, depth - 1)


def fields_of(value: Any) -> dict[str, Any] | None:
    """A container's entries or an object's attributes; ``None`` if it cannot be looked into."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": field for key, field in value.items()}
    if isinstance(value, tuple | list | np.ndarray):
        entries = np.atleast_1d(value) if isinstance(value, np.ndarray) else value
        return {f"[{place}]": field for place, field in enumerate(entries)}
    if callable(value):
        return None
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if name[:2] != "__"]
    return {f".{name}": getattr(value, name, None) for name in names} or None


def _opaque(name: str, value: Any) -> str:
    return f"{name} is of type {type(value).__name__}, which cannot be looked into"


def _has_entries(value: Any, call: Call) -> bool:
    return isinstance(value, tuple | list | np.ndarray) and len(value) == call.size


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    return isinstance(value, Tensor)


def _is_list_of_numbers(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, int | float) for each in value)


def _as_tensor(array: Any) -> Tensor:
    """A real tensor on the CPU."""
    tensor = array.cpu() if isinstance(array, Tensor) else torch.from_numpy(array.copy())
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _lie_in_rows(calls: list[Call], tensors: list[Tensor]) -> bool:
    """Whether the first axis counts the packing's rows, and the second follows their length."""
    if any(call.packing is None for call in calls) or any(tensor.ndim < 2 for tensor in tensors):
        return False
    packed = np.array([tuple((call.packing or {})["segment_ids"].shape) for call in calls])
    found = np.array([tuple(tensor.shape[:2]) for tensor in tensors])
    if (packed[:, 0] != found[:, 0]).any() or (np.ptp(packed[:, 1]) and not np.ptp(found[:, 1])):
        return False
    scale = found[:, 1].max() / max(1, packed[:, 1].max())
    return bool((np.abs(found[:, 1] - scale * packed[:, 1]) <= _EDGE_FRAMES).all())
