"""Trying a few of a dataset's items, before a cache or a store keeps them for good."""

from __future__ import annotations

import io
import pickle
from typing import Any

import numpy as np

_TRIED_ITEMS = 16
_ROUNDING = 1e-5  # another machine's arithmetic may differ by this share of the largest value


def tried_indices(count: int) -> list[int]:
    """A few indices below ``count``, evenly spaced."""
    return np.linspace(0, count - 1, min(count, _TRIED_ITEMS)).astype(int).tolist()


def random_item_error(index: int, keeper: str) -> ValueError:
    """The error for an item that differs from one reading to the next."""
    return ValueError(
        f"item {index} differs each time it is read, and {keeper} would freeze one draw for all "
        "epochs: give it the items without random augmentation or dither, and augment afterwards"
    )


def same_item(first: Any, second: Any) -> bool:
    """Whether two items of any type are equal, apart from the rounding of floats."""
    one, other = _Flattened(first), _Flattened(second)
    if one.outline.getvalue() != other.outline.getvalue():
        return False
    return all(map(_close, one.arrays, other.arrays))


class _Flattened(pickle.Pickler):
    """An item's arrays, and a pickle of the rest. Pickling reaches into objects of any class."""

    def __init__(self, item: Any) -> None:
        self.outline = io.BytesIO()
        self.arrays: list[Any] = []
        super().__init__(self.outline)
        self.fast = True  # no memo, which would tell equal objects from identical ones
        self.dump(item)

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, type):
            return None
        if hasattr(value, "asnumpy"):
            value = value.asnumpy()
        elif hasattr(value, "is_floating_point"):  # NumPy lacks bfloat16
            value = (value.double() if value.is_floating_point() else value).numpy(force=True)
        elif isinstance(value, float | np.floating):
            value = np.asarray(value)
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return None
        self.arrays.append(value)
        return f"{value.dtype} {value.shape}"


def _close(first: Any, second: Any) -> bool:
    if first.dtype.kind in "biu":
        return np.array_equal(first, second)
    largest = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    share = max(_ROUNDING, float(np.finfo(first.dtype).eps))
    return np.allclose(first, second, rtol=0, atol=share * largest, equal_nan=True)
