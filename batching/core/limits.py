"""What a batch may hold: a number of items, and a budget for each column of lengths."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from .arrays import Floats, Indices, blocks
from .checks import check_bool, check_int, check_number
from .plan import Plan


@dataclass(frozen=True)
class Budget:
    """A budget that counts more than items times the longest. Pass it as ``budget=``.

    Args:
        limit: The most that a batch may cost, in the unit of the lengths.
        pad_to_multiple: Round lengths up to a multiple of this, as the collate functions can.
        quadratic: Add ``length ** 2 / quadratic`` to each length, for attention. It is the
            length at which an item costs double.
        padded: With ``False`` a batch costs the sum of its items, for kernels that need no
            padding.
    """

    limit: float
    pad_to_multiple: int | None = None
    quadratic: float | None = None
    padded: bool = True

    def __post_init__(self) -> None:
        checked = vars(self)
        checked["limit"] = check_number("budget", self.limit)
        checked["padded"] = check_bool("padded", self.padded)
        if self.pad_to_multiple is not None:
            checked["pad_to_multiple"] = check_int("pad_to_multiple", self.pad_to_multiple)
        if self.quadratic is not None:
            checked["quadratic"] = check_number("quadratic", self.quadratic)

    def cost(self, lengths: Floats) -> Floats:
        """What one item of each length costs."""
        if self.pad_to_multiple:
            lengths = np.ceil(lengths / self.pad_to_multiple) * self.pad_to_multiple
        return lengths + lengths * lengths / self.quadratic if self.quadratic else lengths


def columns(lengths: Floats) -> list[Floats]:
    """Each column of the lengths; there is usually one."""
    return [lengths] if lengths.ndim == 1 else list(lengths.T)


@dataclass(frozen=True)
class Limits:
    """A sampler's ``batch_size`` and its budget, or ``None``, for each column."""

    batch_size: int | None
    budgets: tuple[Budget | None, ...]

    @classmethod
    def of(cls, batch_size: Any, budget: Any, column_count: int) -> Limits:
        """Check what a user gave, or what `to_json` made of it."""
        if budget is None:
            budget = [None] * column_count
        given = list(budget) if isinstance(budget, tuple | list) else [budget]
        if len(given) != column_count:
            raise ValueError(
                f"lengths has {column_count} column(s), so budget needs as many entries "
                f"(None for no limit), got {budget!r}"
            )
        budgets = tuple(map(_as_budget, given))
        if batch_size is None and not any(budgets):
            raise ValueError("give batch_size (items a batch), budget (items x longest), or both")
        return cls(None if batch_size is None else check_int("batch_size", batch_size), budgets)

    def to_json(self) -> dict[str, Any]:
        """Both limits as plain values."""
        plain = [b and (b.limit if b == Budget(b.limit) else asdict(b)) for b in self.budgets]
        return {"batch_size": self.batch_size, "budget": plain[0] if len(plain) == 1 else plain}

    def budgeted(self, lengths: Floats) -> list[tuple[Budget, Floats]]:
        """Each budget with its column."""
        return [(b, column) for b, column in zip(self.budgets, columns(lengths), strict=True) if b]

    def capacity(self, lengths: Floats, *, padded_only: bool = False) -> Indices:
        """For each item, how many of its length fit in one batch."""
        most = min(self.batch_size or 1 << 30, 1 << 30)
        parts = []
        for block in blocks(len(lengths)):
            fit = np.full(block.stop - block.start, float(most))
            for budget, column in self.budgeted(lengths[block]):
                if budget.padded or not padded_only:
                    cost = budget.cost(column)
                    with np.errstate(divide="ignore", over="ignore"):
                        # The quotient can be one off either way; the product is the promise.
                        np.minimum(fit, np.rint(budget.limit / cost), out=fit)
                        fit -= fit * cost > budget.limit
            parts.append(fit.astype(np.min_scalar_type(int(fit.max()))))
        return np.concatenate(parts)

    def costs(self, lengths: Floats, plan: Plan, column: int = 0) -> tuple[Floats, Floats]:
        """Each batch's cost and its longest item."""
        budget, values = self.budgets[column] or Budget(1), columns(lengths)[column]
        longest = plan.reduce(np.maximum, values)
        if budget.padded:
            return plan.sizes * budget.cost(longest), longest
        return plan.reduce(np.add, budget.cost(values)), longest

    def check_fit(self, lengths: Floats, eligible: Indices | None) -> None:
        """Refuse items that exceed a budget all by themselves."""
        for budget, column in self.budgeted(lengths if eligible is None else lengths[eligible]):
            needed = float(budget.cost(column.max(keepdims=True))[0])
            if needed <= budget.limit:
                continue
            over = np.flatnonzero(budget.cost(column) > budget.limit)
            item = over[0] if eligible is None else eligible[over[0]]
            hint = "; most do not, so check that lengths and budget have the same unit"
            raise ValueError(
                f"item {item} of length {column[over[0]]:.15g} does not fit the budget of "
                f"{budget.limit:.15g} even alone ({len(over):,} of {len(column):,} items do not fit"
                f"{hint if 2 * len(over) > len(column) else ''}): raise the budget to "
                f"{needed!r}, cut long items, or leave them out with Keep(max_length=...)"
            )


def _as_budget(value: Any) -> Budget | None:
    if value is None or isinstance(value, Budget):
        return value
    return Budget(**value) if isinstance(value, dict) else Budget(value)
