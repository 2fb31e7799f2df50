"""Turning what users pass into plain values, or into an error that names the cause."""

from __future__ import annotations

import hashlib
import math
import numbers
import sys
import warnings
from collections.abc import Iterable, Mapping, Set
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Floats, blocks


class NotGiven(int):
    """Marks an option's default as not given by the user, so that an adapter may set it."""


def is_given(value: Any) -> bool:
    """Whether an option was set, and not left to its default."""
    return value is not None and not isinstance(value, NotGiven)


def changed_fields(options: Any) -> dict[str, Any]:
    """The fields of a dataclass that differ from their defaults."""
    values = ((field, getattr(options, field.name)) for field in fields(options))
    return {field.name: value for field, value in values if value != field.default}


def short_repr(options: Any) -> str:
    """A dataclass as the call that builds it, without the options that have their defaults."""
    arguments = (f"{name}={value!r}" for name, value in changed_fields(options).items())
    return f"{type(options).__name__}({', '.join(arguments)})"


def warn_user(message: str) -> None:
    """Warn, pointing at the nearest line outside this package."""
    frame = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("batching.", "functools")
    ):
        frame = frame.f_back
        level = level + 1
    warnings.warn(message, stacklevel=level)


def check_int(name: str, value: Any, least: int = 1) -> int:
    """``value`` as an int of at least ``least``. NumPy integers count; ``True`` does not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return value if isinstance(value, NotGiven) else int(value)


def check_number(name: str, value: Any, *, zero: bool = False) -> float:
    """``value`` as a finite float above 0, or also 0 itself with ``zero``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, got {value!r}")
    if not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        rule = "at least 0" if zero else "above 0"
        raise ValueError(f"{name} must be finite and {rule}, got {value}")
    return float(value)


def check_bool(name: str, value: Any) -> bool:
    """``value`` as a bool. The text ``"false"`` would otherwise count as true."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def as_array(name: str, values: Any) -> NDArray[Any]:
    """A list, array, tensor or column as a NumPy array, each by its fastest way."""
    if hasattr(values, "is_floating_point"):  # a tensor, perhaps on a GPU or in bfloat16
        values = values.detach().cpu()
        values = values.double() if values.is_floating_point() else values
    elif hasattr(values, "asnumpy"):
        values = values.asnumpy()
    elif hasattr(values, "column_name") and hasattr(getattr(values, "source", 0), "with_format"):
        values = values.source.with_format("arrow")[values.column_name]
    elif isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        values = np.array(values.tolist(), dtype=object)
    elif isinstance(values, str | bytes | Mapping | Set) or not isinstance(values, Iterable):
        raise TypeError(f"{name} must hold one value an item, got {type(values).__name__}")
    elif not hasattr(values, "__array__") and not isinstance(values, list | tuple | range):
        values = list(values)
    if isinstance(values, list | tuple) and values and np.ndim(values[0]):
        for position, row in enumerate(values):
            if not hasattr(row, "__len__") or len(row) != len(values[0]):
                raise ValueError(f"{name}[{position}] has another shape than {name}[0]")
    try:
        array = np.asarray(values)
    except ValueError:  # a list among numbers
        return np.fromiter(values, dtype=object)
    if array.dtype.kind in "US" and isinstance(values, list | tuple):
        return np.array(values, dtype=object)  # or one string turns every number into text
    return array


def as_lengths(values: Any, name: str = "lengths") -> Floats:
    """A private, read-only float64 copy: one length per item, or one row of lengths per item."""
    array = as_array(name, values)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must hold a number or a row an item, got shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} is empty: there is nothing to batch")
    if array.dtype.kind not in "iuf":
        for where, value in np.ndenumerate(array):
            if array.dtype.kind != "O" or not _is_number(value):
                raise TypeError(f"{name}{list(where)} is {value!r}, not a number")
    lengths = np.add(array, 0.0, dtype=np.float64, casting="unsafe", order="C")  # -0.0 becomes 0.0
    if not (lengths.min() >= 0 and lengths.max() < np.inf):
        bad = np.argwhere(~((lengths >= 0) & (lengths < np.inf)))[0]
        raise ValueError(
            f"{name}{bad.tolist()} is {lengths[tuple(bad)]}; {name} must be finite and at least 0"
        )
    lengths = lengths[:, 0] if lengths.shape[1:] == (1,) else lengths
    lengths.flags.writeable = False
    return lengths


def as_counts(values: Any, lengths: Floats) -> Floats | None:
    """Each item's number of tokens or frames, if given, to weigh losses by."""
    counts = None if values is None else as_lengths(values, "counts")
    check_count("counts", lengths if counts is None else counts, len(lengths))
    return counts


def _is_number(value: Any) -> bool:
    if isinstance(value, int):
        return not isinstance(value, bool) and value.bit_length() < 1024  # or no float holds it
    return isinstance(value, numbers.Number) and not isinstance(value, complex)


def as_labels(name: str, values: Any) -> tuple[list[Any], NDArray[Any]]:
    """The distinct labels in order of first appearance, and each item's number among them."""
    array = as_array(name, values)
    if array.ndim != 1:
        raise ValueError(f"{name} must hold one label an item, got shape {array.shape}")
    seen: dict[Any, int] = {}
    codes = np.empty(len(array), np.int32)
    for block in blocks(len(array)):
        values = array[block]
        inverse: Any = slice(None)
        if array.dtype.kind in "iubUS":  # only each distinct one needs to become a Python object
            values, firsts, inverse = np.unique(values, return_index=True, return_inverse=True)
            for label in values[firsts.argsort()].tolist():
                seen.setdefault(label, len(seen))
        codes[block] = np.array([seen.setdefault(x, len(seen)) for x in values.tolist()])[inverse]
    for label, code in seen.items():
        if label is None or (isinstance(label, float) and math.isnan(label)):
            raise ValueError(f"{name}[{np.argmax(codes == code)}] is {label}, not a label")
    return list(seen), codes.astype(np.int16 if len(seen) < 1 << 15 else np.int32)


def label_digest(codes: NDArray[Any]) -> str:
    """A fingerprint of the numbers from `as_labels`, whatever their width."""
    return digest(codes.astype(np.int64))


def check_count(name: str, values: NDArray[Any], count: int) -> None:
    """Refuse ``values`` unless there is one for each of ``count`` items."""
    if len(values) != count:
        raise ValueError(f"{name} has {len(values):,} entries, but there are {count:,} lengths")


def digest(array: NDArray[Any]) -> str:
    """A short fingerprint of an array's values, whatever the machine's byte order."""
    data = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return hashlib.sha256(data.data).hexdigest()[:16]
