"""Padding items into a batch. A framework only says how its arrays are made."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.checks import check_int

# One value for all fields, or a dict or tuple, shaped like an item, with one for each.
PerField = float | Mapping[Any, Any] | Sequence[Any] | None
_OBJECT = "an object"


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
        given, items = items, [_plain(item, f"item {n}{field}") for n, item in enumerate(items)]
        first, kinds = items[0], [_kind(item) for item in items]
        # Among objects, a number is an optional label, and an empty list is one of words.
        if _OBJECT in kinds and not any(_is_array(i) and i.shape and len(i) for i in items):
            return list(given), None
        for place, kind in enumerate(kinds):
            if kind != kinds[0]:
                raise ValueError(
                    f"item {place}{field} of the batch is {kind}, but item 0{field} is {kinds[0]}"
                )
        if isinstance(first, Mapping | tuple):
            return self._fields(items, value, multiple, field)
        # By itself, 1 among floats would make them all float64.
        if all(isinstance(item, list | int | float) for item in given) and len(dtypes(items)) > 1:
            kind = "float32" if np.dtype("float32") in dtypes(items) else "int64"
            items = [item.astype(kind) for item in items]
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
                    f"{longest}{field} has {shape}: only axis 0 is padded, so put time first"
                )
        step = 1 if multiple is None else check_int(f"pad_to_multiple{field}", multiple)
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
    """Whether ``value`` is any framework's array of numbers. Only NumPy's can hold text."""
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return False
    return getattr(value.dtype, "kind", "f") in "biufc"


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
            ragged = array.dtype == object and any(isinstance(row, list) for row in array.flat)
        except ValueError:  # which NumPy raises from 1.24 on
            ragged = True
        if ragged:
            raise ValueError(f"{place} of the batch is a list whose rows differ in length")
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
    return _OBJECT


def _for_each(name: str, option: Any, keys: list[Any], default: Any, field: str) -> dict[Any, Any]:
    if isinstance(option, tuple | list):
        option = dict(enumerate(option))
    if not isinstance(option, Mapping):
        return dict.fromkeys(keys, option)
    if unknown := [key for key in option if key not in keys]:
        raise ValueError(f"{name}{field} names the fields {unknown}, but an item has {keys}")
    return {key: default if option.get(key) is None else option[key] for key in keys}
