"""How far two outputs of an item are apart, and whether rounding explains that."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .parts import Part

START, END = "start", "end"  # where an item lies in a padded tensor

# Kernels sum in another order for another shape. These shares of the outputs allow for that.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 8e-3, torch.bfloat16: 3e-2}
# A value this many times what the inputs can change is a mask or an offset, and sets no scale.
_MASK_FACTOR = 10
_NOISE_MARGIN = 4  # a random model must differ by this many times what it does from itself
_ABSENT = object()


def tolerance_for(dtypes: Iterable[torch.dtype]) -> float:
    """The share of the outputs that rounding may reach, in the coarsest of these types."""
    coarsest = _TOLERANCES[torch.bfloat16]
    share = max((_TOLERANCES.get(dtype, coarsest) for dtype in dtypes), default=0.0)
    if torch.cuda.is_initialized() and share == _TOLERANCES[torch.float32]:
        return _TOLERANCES[torch.float16]  # cuDNN computes in TF32, which has as few digits
    return share


def is_lost_in_rounding(values: list[Any], tolerance: float) -> bool:
    """Whether the items' outputs differ, but by so little that any difference would be allowed."""
    floats = [each for each in values if isinstance(each, Tensor) and each.is_floating_point()]
    joined = torch.cat([torch.empty(0), *(each.double().flatten() for each in floats)])
    finite = joined[joined.isfinite()]
    if not len(finite):
        return False
    return bool(0 < finite.max() - finite.min() < 2 * tolerance * finite.abs().max())


def cropped(padded: Tensor, shape: Sequence[int], side: str) -> Tensor:
    """The part of this shape at one end, or the whole tensor if it has no such part."""
    if len(shape) != padded.ndim or any(map(int.__lt__, padded.shape, shape)):
        return padded
    if side == START:
        return padded[tuple(map(slice, shape))]
    spare = map(int.__sub__, padded.shape, shape)
    return padded[tuple(slice(first, None) for first in spare)]


class Finding(NamedTuple):
    """By how much an item's part of one output differs between two calls."""

    share: float
    size: float
    item: int
    name: str

    def __str__(self) -> str:
        if math.isinf(self.size):
            return f"{self.name} of item {self.item} changes in shape, in text or to NaN"
        share = "" if math.isinf(self.share) else f" ({self.share:.2%} of the largest value)"
        return f"{self.name} of item {self.item} changes by {self.size:.3g}{share}"


class Comparison:
    """Compares the items' outputs between calls, each within the extent that it has alone.

    Args:
        alone: Each item's output by itself.
        together: Each item's output in the batch.
        altered: The same, where the item's own values were changed.
        sides: Where the items lie in their padded tensors.
        tolerance: The share of the outputs that rounding may reach.
    """

    def __init__(
        self,
        alone: list[Part],
        together: list[Part],
        altered: list[Part],
        sides: list[str],
        tolerance: float,
    ) -> None:
        self._alone = alone
        self._sides = sides
        self._tolerance = tolerance
        self._noise: dict[str, float] = defaultdict(float)
        # Outputs of unlike shapes, such as decoded tokens, have no padding to overlook.
        self._padded = {name for name in together[0] if _have_one_shape(together, name)}
        self._scales: dict[str, float] = defaultdict(float)
        changes: dict[str, float] = defaultdict(float)
        for finding in self.differences(together, altered):
            if math.isfinite(finding.size):
                changes[finding.name] = max(changes[finding.name], finding.size)
        for part in alone:
            for name, value in part.items():
                scale = _largest_below(value, _MASK_FACTOR * changes[name] or math.inf)
                self._scales[name] = max(self._scales[name], scale)

    def allow_for(self, noise: Iterable[Finding]) -> None:
        """Overlook differences like these, which the model shows between two equal calls."""
        for each in noise:
            self._noise[each.name] = max(self._noise[each.name], _NOISE_MARGIN * each.size)

    def differences(
        self,
        ones: list[Part],
        others: list[Part],
        items: Iterable[int] | None = None,
        exactly: bool = False,
    ) -> Iterator[Finding]:
        """Those that rounding does not explain, or with ``exactly`` all."""
        for item in range(len(ones)) if items is None else items:
            for name in dict.fromkeys([*ones[item], *others[item]]):
                values = ones[item].get(name, _ABSENT), others[item].get(name, _ABSENT)
                pairs = ([self.own(v, item, name, side) for v in values] for side in self._sides)
                size = min(self._gap(name, one, other, exactly) for one, other in pairs)
                if size > self._noise[name]:
                    scale = self._scales[name]
                    yield Finding(size / scale if scale else math.inf, size, item, name)

    def own(self, value: Any, item: int, name: str, side: str) -> Any:
        """An item's output without its padding."""
        alone = self._alone[item].get(name)
        if name in self._padded and isinstance(value, Tensor) and isinstance(alone, Tensor):
            return cropped(value, alone.shape, side)
        return value

    def _gap(self, name: str, one: Any, other: Any, exactly: bool) -> float:
        if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
            return 0.0 if type(one) is type(other) and one == other else math.inf
        if one.shape != other.shape:
            return math.inf
        tolerance = self._tolerance if one.is_floating_point() and not exactly else 0.0
        one, other = one.double().flatten(), other.double().flatten()
        unequal = ~one.isclose(other, rtol=0, atol=0, equal_nan=True)
        gaps = (one - other)[unequal].abs().nan_to_num(math.inf, math.inf)
        sizes = one[unequal].abs().nan_to_num(0, 0).clamp(min=self._scales[name])
        gaps = gaps[gaps > tolerance * sizes]
        return float(gaps.max()) if len(gaps) else 0.0


def _have_one_shape(parts: list[Part], name: str) -> bool:
    return len({getattr(part.get(name), "shape", None) for part in parts}) == 1


def _largest_below(value: Any, ceiling: float) -> float:
    if not (isinstance(value, Tensor) and value.is_floating_point()):
        return 0.0
    sizes = value.double().abs()
    sizes = sizes[sizes < ceiling]
    return float(sizes.max()) if len(sizes) else 0.0
