"""Checking the arguments of a call, and giving each group its part of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...core.arrays import Indices
from ...core.checks import as_array
from .arrays import Arrays
from .groups import Group


def checked_lengths(shape: tuple[int, ...], lengths: Any) -> Indices:
    """The lengths as whole numbers, if they describe inputs of this shape."""
    layout = f"inputs must have the items first and time second, and has shape {shape}"
    if len(shape) < 2:
        raise ValueError(layout)
    array = as_array("lengths", lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(
            f"lengths must hold one number for each item, got {array.dtype} of shape {array.shape}"
        )
    if len(array) != shape[0]:
        raise ValueError(f"there are {len(array)} lengths for {shape[0]} items: {layout}")
    wrong = (array < 0) | (array != np.floor(array))
    if wrong.any():
        item = int(wrong.argmax())
        raise ValueError(
            f"lengths[{item}] is {array[item]}, but must be a whole number of time steps, at least "
            "0. Multiply relative lengths by the batch's width, and round them"
        )
    if array.max(initial=0) > shape[1]:
        item = int(array.argmax())
        raise ValueError(
            f"lengths[{item}] is {array[item]}, but there are {shape[1]} time steps: {layout}. If "
            "a layer in front has shortened time, shorten the lengths likewise"
        )
    return array.astype(np.int64)


class Splitter:
    """Takes the groups' parts of values that have one entry for each item."""

    def __init__(self, arrays: Arrays, groups: list[Group], lengths: Indices, width: int) -> None:
        self._arrays = arrays
        self._rows = [group.rows for group in groups]
        self._widths = [group.width for group in groups]
        self._lengths = lengths
        self._width = width

    def cut(self, array: Any) -> list[Any]:
        """Each group's rows of an array with time second, cut to the group's width."""
        if len(self._rows) == 1:
            return [array]
        return self._arrays.split(array, self._rows, self._widths)

    def split(self, value: Any, name: str) -> list[Any]:
        """Each group's entries of an array or a list, or of the fields of a tuple or a dict."""
        if value is None:
            return [None] * len(self._rows)
        if isinstance(value, Mapping):
            fields = {key: self.split(field, f"{name}[{key!r}]") for key, field in value.items()}
            numbers = range(len(self._rows))
            return [{key: parts[number] for key, parts in fields.items()} for number in numbers]
        if isinstance(value, tuple) and any(map(self._arrays.is_array, value)):
            columns = [self.split(field, f"{name}[{place}]") for place, field in enumerate(value)]
            return list(map(getattr(value, "_make", tuple), zip(*columns, strict=True)))
        self._check_entries(value, name)
        if len(self._rows) == 1:
            return [value]
        if isinstance(value, list | tuple):
            return [type(value)(value[row] for row in rows) for rows in self._rows]
        if isinstance(value, np.ndarray):
            return [value[rows] for rows in self._rows]
        if self._is_padded_like_inputs(value):
            return self.cut(value)
        return self._arrays.split(value, self._rows, None)

    def _is_padded_like_inputs(self, array: Any) -> bool:
        """True of a mask. Labels or embeddings may be as wide as the inputs by mere chance."""
        if tuple(array.shape[1:2]) != (self._width,):
            return False
        return self._arrays.is_constant_beyond(array, self._lengths)

    def _check_entries(self, value: Any, name: str) -> None:
        count = len(self._lengths)
        if self._arrays.is_array(value) or isinstance(value, np.ndarray):
            if tuple(value.shape[:1]) == (count,):
                return
            found = f"has shape {tuple(value.shape)}"
        elif isinstance(value, list | tuple):
            if len(value) == count:
                return
            found = f"has {len(value)} entries"
        else:
            found = f"is of type {type(value).__name__}"
        raise ValueError(
            f"{name} {found}, but needs one entry for each of the {count} items. Bind an argument "
            "that all items share with functools.partial"
        )
