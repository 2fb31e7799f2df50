"""How far two outputs of an item are apart, and whether rounding explains that."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Kernels sum in another order for another shape. These shares of the largest output allow for that.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 8e-3, torch.bfloat16: 3e-2}
_MASK_VALUE = 1e4  # a value this large among small ones masks something, and sets no scale


def tolerance(dtypes: Iterable[torch.dtype]) -> float:
    """The share of the largest output that rounding may reach, in the coarsest of these types."""
    coarsest = _TOLERANCES[torch.bfloat16]
    share = max((_TOLERANCES.get(dtype, coarsest) for dtype in dtypes), default=0.0)
    if torch.cuda.is_initialized() and share == _TOLERANCES[torch.float32]:
        return _TOLERANCES[torch.float16]  # cuDNN computes in TF32, which has as few digits
    return share


def scale_of(parts: Iterable[Any]) -> float:
    """The largest finite magnitude among the items' outputs; 0 if they are not floats."""
    floats = [each.flatten() for each in map(_as_tensor, parts) if _is_float(each)]
    if not floats:
        return 0.0
    sizes = torch.cat(floats).abs()
    sizes = sizes[sizes.isfinite()]
    if len(sizes) and sizes.unique().median() < _MASK_VALUE / 100:
        sizes = sizes[sizes < _MASK_VALUE]
    return float(sizes.max()) if len(sizes) else 0.0


def is_all_nan(part: Any) -> bool:
    """Whether an item's output is nothing but NaN."""
    tensor = _as_tensor(part)
    return _is_float(tensor) and bool(tensor.numel() and tensor.isnan().all())


def difference(alone: Any, one: Any, other: Any) -> float:
    """The largest difference of two outputs of an item, within the extent that it has ``alone``.

    Beyond that they are padding.
    """
    alone, one, other = map(_as_tensor, (alone, one, other))
    if not all(isinstance(each, Tensor) for each in (alone, one, other)):
        return _difference_of_objects(alone, one, other)
    for each in one, other:
        if each.ndim != alone.ndim or any(map(int.__lt__, each.shape, alone.shape)):
            return math.inf
    if not alone.numel():
        return 0.0
    side = extent(alone, one)
    return _largest_gap(one[side], other[side])


def extent(alone: Tensor, padded: Tensor) -> tuple[slice, ...]:
    """Where an item lies in its ``padded`` output: at the end that is more like it ``alone``."""
    from_start = tuple(slice(size) for size in alone.shape)
    from_end = tuple(slice(-size, None) for size in alone.shape)
    return min(from_start, from_end, key=lambda side: _largest_gap(alone, padded[side]))


def _largest_gap(one: Tensor, other: Tensor) -> float:
    one, other = torch.atleast_1d(one.double(), other.double())
    gaps = (one - other).abs()
    gaps[(one == other) | (one.isnan() & other.isnan())] = 0  # also for equal infinities
    return float(gaps.nan_to_num(math.inf, math.inf).max())


def _difference_of_objects(alone: Any, one: Any, other: Any) -> float:
    """An item's own dict or list is compared entry by entry, and text as a whole."""
    if isinstance(alone, dict):
        return max((difference(alone[key], one[key], other[key]) for key in alone), default=0.0)
    if isinstance(alone, tuple | list):
        if not len(alone) == len(one) == len(other):
            return math.inf
        return max(map(difference, alone, one, other), default=0.0)
    return math.inf if isinstance(alone, str) and one != other else 0.0


def _as_tensor(value: Any) -> Any:
    """Numbers as real tensors on the CPU; anything else as it is."""
    if not isinstance(value, Tensor | np.ndarray | np.number | int | float):
        return value
    tensor = torch.as_tensor(value).cpu()
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
