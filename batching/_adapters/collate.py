"""Padding items into a batch. A framework only says how its arrays are made."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import whole

# One value for all fields, or a dict or tuple, shaped like an item, with one for each.
PerField = float | Mapping[Any, Any] | Sequence[Any] | None


class Collator:
    """Collates into NumPy arrays; a subclass turns those into its framework's."""

    def wrap(self, array: NDArray[Any]) -> Any:
        """A finished array as the framework's."""
        return array

    def join(self, arrays: list[Any], shape: tuple[int, ...], value: Any, field: str) -> Any:
        """One array of ``shape`` that holds ``arrays``, and ``value`` everywhere else."""
        arrays = [a.asnumpy() if hasattr(a, "asnumpy") else np.asarray(a) for a in arrays]
        dtype = np.result_type(*dtypes(arrays))
        if dtype.kind != "f" and len(shape) > 1:
            with np.errstate(all="ignore"):
                check_pad_value(value, np.array(value).astype(dtype).item(), dtype, field)
        return self.wrap(fill(np.full(shape, value if shape[1:] else 0, dtype), arrays))

    def __call__(
        self, items: Sequence[Any], value: PerField, multiple: PerField, field: str = ""
    ) -> tuple[Any, Any]:
        """The batch and its lengths; ``field`` is the way to these values within an item."""
        if not len(items):
            raise ValueError("there are no items to collate")
        items = [_plain(item, f"item {place}{field}") for place, item in enumerate(items)]
        first, kind = items[0], _kind(items[0])
        for place, item in enumerate(items):
            # An empty list may be an empty list of words just as well as of numbers.
            if {kind, _kind(item)} == {"a sequence", "an object"} and _only_empty_arrays(items):
                return [[] if _is_array(other) else other for other in items], None
            if _kind(item) != kind:
                raise ValueError(
                    f"item {place}{field} of the batch is {_kind(item)}, but item 0{field} is {kind}"
                )
        if isinstance(first, Mapping | tuple):
            return self._fields(items, value, multiple, field)
        if not _is_array(first):
            return items, None
        if not first.shape:
            return self.join(items, (len(items),), 0, field), None
        return self._sequences(items, value, multiple, field)

    def _fields(
        self, items: list[Any], value: PerField, multiple: PerField, field: str
    ) -> tuple[Any, Any]:
        first = items[0]
        keys = list(first) if isinstance(first, Mapping) else list(range(len(first)))
        values = _for_each("pad_value", value, keys, 0, field)
        multiples = _for_each("pad_to_multiple", multiple, keys, None, field)
        batch, lengths = {}, {}
        for key in keys:
            batch[key], lengths[key] = self(
                [item[key] for item in items], values[key], multiples[key], f"{field}[{key!r}]"
            )
        if isinstance(first, Mapping):
            return batch, {key: found for key, found in lengths.items() if found is not None}
        make = getattr(first, "_make", tuple)  # a named tuple stays one
        return make(batch.values()), make(lengths.values())

    def _sequences(
        self, arrays: list[Any], value: PerField, multiple: PerField, field: str
    ) -> tuple[Any, Any]:
        if not isinstance(value, numbers.Real | np.bool_):
            raise TypeError(f"pad_value{field} must be a number, got {value!r}")
        lengths = np.array([array.shape[0] for array in arrays], np.int64)
        longest = int(lengths.argmax())
        shape = tuple(arrays[longest].shape)
        for place, array in enumerate(arrays):
            if lengths[place] and tuple(array.shape[1:]) != shape[1:]:
                raise ValueError(
                    f"item {place}{field} of the batch has shape {tuple(array.shape)} and item "
                    f"{longest}{field} has {shape}: only the first axis is padded, so put time first"
                )
        step = 1 if multiple is None else whole(f"pad_to_multiple{field}", multiple)
        width = -(-shape[0] // step) * step
        return self.join(arrays, (len(arrays), width, *shape[1:]), value, field), self.wrap(lengths)


def fill(batch: Any, arrays: list[Any]) -> Any:
    """Copy each array to the start of its row."""
    for row, array in enumerate(arrays):
        if not array.shape:
            batch[row] = array
        elif len(array):
            batch[row, : len(array)] = array
    return batch


def dtypes(arrays: list[Any]) -> set[Any]:
    """The types that a batch must hold. An empty sequence has a say only if all are empty."""
    return {array.dtype for array in [a for a in arrays if 0 not in a.shape] or arrays}


def check_pad_value(value: Any, stored: Any, dtype: Any, field: str) -> None:
    """Refuse a value that would change on its way into the batch, as -100 does in uint8."""
    if stored != value:
        raise ValueError(f"pad_value {value!r} does not fit item{field}, which is {dtype}")


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and getattr(getattr(value, "dtype", None), "kind", "") not in {
        *"OSUMmVT"
    }


def _only_empty_arrays(items: list[Any]) -> bool:
    return all(not _is_array(item) or item.shape == (0,) for item in items)


def _plain(value: Any, place: str) -> Any:
    """Python numbers and lists of them as arrays; a list of arrays as the tuple it stands for."""
    inner = value
    while isinstance(inner, list) and inner:
        inner = inner[0]
    if isinstance(value, list) and value and _is_array(value[0]) and value[0].shape:
        return tuple(value)
    if isinstance(inner, numbers.Real | np.bool_ | list) and not isinstance(value, np.generic):
        try:
            array = np.asarray(value)
        except ValueError:
            raise ValueError(
                f"{place} of the batch is a list whose rows differ in length"
            ) from None
        if not array.size:
            return array.astype(np.int64)
        if array.dtype.kind in "biuf":
            return array.astype(np.float32) if array.dtype.kind == "f" else array
    return value


def _kind(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict of {sorted(value, key=repr)}"
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    if _is_array(value):
        return "a sequence" if value.shape else "a number"
    return "an object"


def _for_each(name: str, option: Any, keys: list[Any], default: Any, field: str) -> dict[Any, Any]:
    if isinstance(option, tuple | list):
        option = dict(enumerate(option))
    if not isinstance(option, Mapping):
        return dict.fromkeys(keys, option)
    if unknown := [key for key in option if key not in keys]:
        raise ValueError(f"{name}{field} names the fields {unknown}, but an item has {keys}")
    return {key: default if option.get(key) is None else option[key] for key in keys}
