"""Stopping a run whose tensors exceed the sampler's budget, and saying why they do."""

from __future__ import annotations

from collections import deque

import numpy as np

from ..core.checks import warn_user
from ..core.cost import Budget, Cost
from ..strategies.packed.rows import PackedRows
from .counting import RECENT_BATCHES, Reading, choose_origins
from .extents import Extent, Origin

# Speed perturbation down to 0.8 stretches a batch by a quarter, and stays allowed.
_ALLOWED_EXCESS = 1.3
_ROUNDING = 1 + 1e-9
_EDGE_FRAMES = 3  # that an item may lack for its length, as windows do not reach past its ends

_UNPAD = (
    "Pad in the collate function, and only to each batch's longest item (padding='longest'). If "
    "the collate function rounds widths up, tell the sampler with Budget(..., pad_to_multiple=). "
    "If the model needs one width, as Whisper does, limit the batches with batch_size"
)


class BudgetCheck:
    """Compares each batch's counted tensors with the budget.

    Attributes:
        can_wait: Whether the first batches were all as the sampler priced them, so that later
            batches need not be checked before the loop gets them.
    """

    def __init__(self, cost: Cost) -> None:
        self._cost = cost
        self._budgets = [(n, budget) for n, budget in enumerate(cost.budgets) if budget]
        self._recent: deque[Reading] = deque(maxlen=RECENT_BATCHES)
        self._warned = False
        self._checked = 0
        self.can_wait = False

    def check(self, reading: Reading) -> None:
        """Raise if the batch is far over the budget. A slight excess gets one warning."""
        self._recent.append(reading)
        self._checked += 1
        if self._checked == RECENT_BATCHES:
            self.can_wait = not self._budgets or self._is_as_priced()
        for column, budget in self._budgets:
            if reading.items == 1 and budget.allow_oversize:
                continue
            if column < len(reading.measured):
                _check_measured(reading, column, budget)
                continue
            for origin, extent in reading.extents.items():
                if self._is_plain(reading, extent, budget):
                    continue
                price = self._price(reading, extent, column)
                if price > budget.limit * _ROUNDING and self._is_chosen(origin, column):
                    self._complain(reading, origin, column, price)

    def _is_as_priced(self) -> bool:
        origins = choose_origins(self._recent) or {}
        return all(
            column in origins and self._is_plain(reading, reading.extents[origins[column]], budget)
            for column, budget in self._budgets
            for reading in self._recent
        )

    def _is_plain(self, reading: Reading, extent: Extent, budget: Budget) -> bool:
        """Whether the tensor is padded to its longest item, and the sampler has priced it so."""
        return extent.is_tight and extent.rows <= reading.items and self._prices_padding(budget)

    def _prices_padding(self, budget: Budget) -> bool:
        return budget.padded and not isinstance(self._cost, PackedRows)

    def _is_chosen(self, origin: Origin, column: int) -> bool:
        return (choose_origins(self._recent) or {}).get(column) == origin

    def _price(self, reading: Reading, extent: Extent, column: int) -> float:
        """The least that a tensor can cost in the unit of the lengths; 0 if that is unknown."""
        if extent.longest == reading.longest[column]:
            frame = 1.0
        elif extent.sequences == reading.items and not self._cost.fixes_shapes:
            by_longest = reading.longest[column] / (extent.longest + _EDGE_FRAMES)
            by_all = reading.totals[column] / (extent.frames + _EDGE_FRAMES * reading.items)
            frame = min(by_longest, by_all)
        else:
            return 0.0
        width = extent.width * frame
        if self._cost.budget(column).item_cost:
            return extent.rows * _item_cost(reading, self._cost.budget(), width)
        if extent.rows < extent.sequences or self._cost.fixes_shapes:
            return extent.rows * width
        return extent.rows * float(self._cost.work(np.array(width), column))

    def _complain(self, reading: Reading, origin: Origin, column: int, price: float) -> None:
        extent = reading.extents[origin]
        budget = self._cost.budget(column)
        message = (
            f"{origin.name} has {extent.rows:,} row(s) of {extent.width:,} for {reading.items:,} "
            f"item(s) of up to {reading.longest[column]:g}, which comes to {price:,.6g} under a "
            f"budget of {budget.limit:,.15g}. {self._cause(reading, extent, budget)}"
        )
        # Rows that several items share are as many as is quickest, and memory follows the frames.
        if price > budget.limit * _ALLOWED_EXCESS and extent.rows >= extent.sequences:
            raise ValueError(message)
        if reading.has_lengths(origin, column) and not self._warned:
            self._warned = True
            warn_user(message)

    def _cause(self, reading: Reading, extent: Extent, budget: Budget) -> str:
        if extent.rows < extent.sequences:
            return "The gaps and the ends of the rows add to the items: leave room in the budget"
        if not self._prices_padding(budget):
            return (
                "The budget counts no padding, but the collate function pads each item to a row: "
                "collate with pack_collate, or use a plain budget. If the model skips the padding, "
                "give the loader measure=, a function that adds up a batch's lengths"
            )
        if extent.rows > reading.items and not extent.rows % reading.items:
            rows = extent.rows // reading.items
            return (
                f"The collate function makes {rows} rows of each item, as for preference pairs: "
                f"give the sampler {rows} times the length of each item's longest sequence"
            )
        return f"The batch is wider than its longest item. {_UNPAD}"


def _item_cost(reading: Reading, budget: Budget, width: float) -> float:
    return float(budget.cost(np.array([[width, *reading.longest[1:]]]))[0])


def _check_measured(reading: Reading, column: int, budget: Budget) -> None:
    size = reading.measured[column]
    price = size
    if budget.item_cost:
        # The margin is on the width, as a function with steps may magnify it.
        width = size / reading.items / _ALLOWED_EXCESS
        price = reading.items * _item_cost(reading, budget, width)
    if price > budget.limit * _ALLOWED_EXCESS:
        raise ValueError(
            f"a batch of {reading.items:,} item(s) of up to {reading.longest[column]:g} has a "
            f"padded size of {size:,.6g} under a budget of {budget.limit:,.15g}. The size must be "
            f"in the unit of the lengths. {_UNPAD}"
        )
