"""Telling a user that the tensors are not what the sampler planned, why, and what mends it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...core.cost import Cost
from ...strategies.bucket.shapes import FixedShapes
from ...strategies.packed.rows import PackedRows
from .search import Example, Extent, Sequences
from .units import PERTURBATION, Unit

_FEWEST_TO_BE_SURE = 4  # batches, before a small excess or a derived unit is believed
_FEWEST_FOR_A_CLOSE_CALL = 16  # a small excess in a derived unit
_FAR_TOO_WIDE = 1.5
_ROUNDING = 1 + 1e-9

_UNPAD = (
    "Pad in the collate function, and only to each batch's longest item (padding='longest', or "
    "pad_collate). If the model needs that width, as Whisper does, sorting cannot shrink it: "
    "limit batches with batch_size, and give the sampler lengths that do vary, such as the labels'"
)


def name_of(sequences: Sequences) -> str:
    """A tensor as the user would index it."""
    return "batch" + "".join(f"[{key!r}]" for key in sequences.field or ())


@dataclass(frozen=True)
class Limits:
    """What the plan promises of one column's tensors.

    Attributes:
        sorts: Whether the sampler groups items by length, which a fixed width makes pointless.
    """

    cost: Cost
    column: int
    sorts: bool

    def may_exceed(self, extent: Extent, unit: Unit, items: int) -> bool:
        """Whether a tensor is over the budget by more than rounding or augmentation explain."""
        budgets = self.cost.budgets
        budget = budgets[self.column] if self.column < len(budgets) else None
        if budget is None or (items == 1 and budget.allow_oversize):
            return False
        # The guide tells users to leave room in the budget for speed perturbation.
        allowed = budget.limit * (_ROUNDING if unit.exact else PERTURBATION)
        return self._price(extent, unit, items, unit.slack) > allowed

    def complaint(self, sequences: Sequences, examples: list[Example]) -> str | None:
        """The warning that these batches call for, if any."""
        pairs = [(each, sequences.extent(each.shapes)) for each in examples]
        batches = [(example, extent) for example, extent in pairs if extent]
        if not batches:
            return None
        return (
            self._over_budget(sequences, batches)
            or self._fixed_width(sequences, batches)
            or self._other_shapes(sequences, batches)
        )

    def _price(self, extent: Extent, unit: Unit, items: int, slack: float = 0) -> float:
        width = max(0, extent.width - slack) / unit.rate
        quadratic = self.cost.budget(self.column).quadratic
        if quadratic and extent.rows >= items and not isinstance(self.cost, PackedRows):
            width += width * width / quadratic
        return extent.rows * width

    def _over_budget(
        self, sequences: Sequences, batches: list[tuple[Example, Extent]]
    ) -> str | None:
        unit = sequences.unit
        if unit is None:
            return None
        over = [
            (self._price(extent, unit, len(example.lengths)), example, extent)
            for example, extent in batches
            if self.may_exceed(extent, unit, len(example.lengths))
        ]
        if not over:
            return None
        price, example, extent = max(over, key=lambda each: each[0])
        limit = self.cost.budget(self.column).limit
        is_certain = (unit == Unit(1) or sequences.assumed) and price > limit * PERTURBATION
        is_close = unit.rate != 1 and price <= limit * PERTURBATION
        fewest = _FEWEST_FOR_A_CLOSE_CALL if is_close else _FEWEST_TO_BE_SURE
        if len(batches) < fewest and not is_certain:
            return None
        return (
            f"{name_of(sequences)} has {extent.rows:,} row(s) of {extent.width:,} for "
            f"{len(example.lengths):,} item(s) of up to {example.lengths.max():g}, which comes to "
            f"{price:,.6g} under a budget of {limit:,.15g}{_assumption(sequences)}. "
            + self._cause(sequences, example, extent, [each.width for _, each in batches])
        )

    def _cause(
        self, sequences: Sequences, example: Example, extent: Extent, widths: list[int]
    ) -> str:
        items = len(example.lengths)
        packs = isinstance(self.cost, PackedRows) or not self.cost.budget(self.column).padded
        if packs and extent.rows >= items:
            return (
                "The budget counts no padding, but the collate function pads each item to a row: "
                "collate with pack_collate, or use AutoBatchSampler with a plain budget"
            )
        if extent.rows > items and not extent.rows % items and not self.cost.fixes_shapes:
            rows = extent.rows // items
            return (
                f"The collate function makes {rows} rows of each item, as for preference pairs: "
                f"give the sampler {rows} times the length of each item's longest sequence"
            )
        assert sequences.unit
        is_far_wider = extent.width > _FAR_TOO_WIDE * sequences.unit.rate * example.planned_width
        if len(set(widths)) == 1 and (sequences.assumed or is_far_wider):
            return f"The items or the collate function pad to a fixed width. {_UNPAD}"
        multiple = int(np.gcd.reduce(widths))
        if multiple > 1 and len(widths) >= _FEWEST_TO_BE_SURE and not packs:
            return (
                f"The collate function seems to round widths up to a multiple of {multiple}: give "
                f"the sampler Budget(..., pad_to_multiple={multiple / sequences.unit.rate:.6g})"
            )
        return (
            "The collate function or the dataset adds to the items, such as special tokens or "
            "gaps: count those in the sampler's lengths"
        )

    def _fixed_width(
        self, sequences: Sequences, batches: list[tuple[Example, Extent]]
    ) -> str | None:
        """Without a budget to exceed, a fixed width still undoes the grouping by length."""
        width = batches[0][1].width
        stays = all(extent.width == width for _, extent in batches)
        if not (stays and self.sorts) or self.cost.fixes_shapes:
            return None
        if any(extent.rows < len(example.lengths) for example, extent in batches):
            return None  # several items share a row
        start = f"{name_of(sequences)} is {width:,} wide whatever its items' lengths"
        if sequences.unit is None:
            return (
                f"{start}, so the budget does not limit it. The loader cannot tell how much of it "
                f"is padding, and its meter gives the plan's figures. {_UNPAD}"
            )
        planned = np.mean([example.planned_width for example, _ in batches])
        is_far_wider = width > _FAR_TOO_WIDE * sequences.unit.rate * planned + sequences.unit.slack
        if len(batches) < _FEWEST_TO_BE_SURE or not is_far_wider:
            return None
        return f"{start}{_assumption(sequences)}, so grouping by length saves nothing. {_UNPAD}"

    def _other_shapes(
        self, sequences: Sequences, batches: list[tuple[Example, Extent]]
    ) -> str | None:
        unit = sequences.unit
        if not (unit and unit.exact) or len(batches) < _FEWEST_TO_BE_SURE:
            return None
        for example, extent in batches:
            found = f"{name_of(sequences)} has {extent.rows:,} row(s) of {extent.width:,}"
            if self._misses_fixed_shapes(extent, unit):
                return (
                    f"{found}, which is none of the sampler's fixed shapes, so a compiler will "
                    "see many. The collate function does not pad to them: leave it out of the "
                    "Loader, or pad rows and width to the first of sampler.shapes that fits"
                )
            multiple = self.cost.budget(self.column).pad_to_multiple or 0
            frames = round(multiple * unit.rate)
            is_padded = extent.rows >= len(example.lengths) > 1
            if frames and is_padded and extent.width % frames and not self.cost.fixes_shapes:
                return (
                    f"{found}, but the budget has pad_to_multiple={multiple:g}. The collate "
                    f"function does not round widths up: give it pad_to_multiple_of={frames}, or "
                    f"use partial(pad_collate, pad_to_multiple={frames})"
                )
        return None

    def _misses_fixed_shapes(self, extent: Extent, unit: Unit) -> bool:
        if not isinstance(self.cost, FixedShapes):
            return False
        for height, top in zip(self.cost.heights, self.cost.tops, strict=True):
            if extent.rows == height and abs(extent.width - top * unit.rate) <= unit.slack + 1:
                return False
        return True


def _assumption(sequences: Sequences) -> str:
    if not sequences.assumed or not sequences.unit:
        return ""
    if sequences.unit.rate == 1:
        return " (if the lengths count its positions)"
    return " (if it holds Whisper's 30 s, and the lengths are seconds)"
