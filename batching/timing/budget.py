"""The largest budget whose worst batches fit in memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.checks import as_lengths, check_int, check_number
from .memory import Step, cuda_peak, process_peak

_SIZES = 4  # batch sizes tried, from the fewest to the most that a budget allows


@dataclass(frozen=True)
class FoundBudget:
    """What `find_budget` found.

    Attributes:
        budget: The largest budget that was tried and fits, in the unit of the lengths.
        peak: The bytes that its worst batches took.
        too_large: The smallest budget that does not fit; ``None`` if every batch fits.
    """

    budget: float
    peak: int
    too_large: float | None


def find_budget(
    step: Step,
    lengths: Any,
    max_bytes: float,
    *,
    batch_size: int | None = None,
    device: Any = "cpu",
    precision: float = 0.05,
    start_method: str = "spawn",
) -> FoundBudget:
    """Run ``step`` on the worst batches of growing budgets, until they exceed ``max_bytes``.

    The batches are the worst that any strategy could make: many short items, few long ones, and
    sizes between.

    Args:
        step: Loads a list of indices and trains on it: forward, backward and optimiser.
        lengths: One length per item.
        max_bytes: The memory limit. Leave a margin for fragmentation and for validation.
        batch_size: The sampler's cap on items, if it will have one.
        device: On ``"cpu"`` each trial runs in a new process, whose peak resident memory counts.
            On a CUDA device the step runs here, and the peak that PyTorch reserves counts.
        precision: Stop when a budget larger by this share is known not to fit.
        start_method: How CPU trials start. ``"spawn"`` needs a step that pickles; ``"fork"`` takes
            any, but can hang once a framework has started its threads.
    """
    lengths, max_bytes = as_lengths(lengths), check_number("max_bytes", max_bytes)
    precision = check_number("precision", precision)
    if lengths.ndim != 1 or not lengths.any():
        raise ValueError("find_budget needs one length an item, and one above 0")
    if not callable(step):
        raise TypeError(f"step must be a function of a list of indices, got {step!r}")
    most = (
        len(lengths)
        if batch_size is None
        else min(check_int("batch_size", batch_size), len(lengths))
    )
    peak_of: Callable[[list[list[int]]], int | None]
    if str(device).startswith("cpu"):  # also "cpu:0", and MXNet's "cpu(0)"
        peak_of = partial(process_peak, step, max_bytes=max_bytes, start_method=start_method)
    elif str(device).startswith("cuda"):
        peak_of = partial(cuda_peak, step, device=device)
    else:
        raise ValueError(f"device must be the CPU or a CUDA device, got {device!r}")

    def peak_if_fits(budget: float) -> int | None:
        batches = worst_batches(lengths, budget, most)
        # The optimiser's state exists only after a step, so the first batch runs again.
        peak = peak_of([*batches, batches[0]])
        return peak if peak is not None and peak <= max_bytes else None

    return _search(peak_if_fits, float(lengths.max()), most * float(lengths.max()), precision)


def worst_batches(lengths: Floats, budget: float, most: int) -> list[list[int]]:
    """For a few sizes up to ``most``, the longest items that ``budget`` allows so many of."""
    order = lengths.argsort(kind="stable")
    ordered, sizes = lengths[order], np.arange(1, most + 1)
    fullest = np.count_nonzero(sizes * ordered[:most] <= budget)
    fewest = int(np.count_nonzero(sizes * ordered[-1] <= budget))
    # The longest item may leave much of the budget unused, which one more item does not.
    tried = {fewest + 1, *np.geomspace(fewest, fullest, _SIZES).round().astype(int).tolist()}
    ends = {size: np.count_nonzero(size * ordered <= budget) for size in sorted(tried)}
    return [order[end - size : end].tolist() for size, end in ends.items() if size <= fullest]


def _search(
    peak_if_fits: Callable[[float], int | None], least: float, greatest: float, precision: float
) -> FoundBudget:
    fits, too_large = least, math.inf
    if (peak := peak_if_fits(least)) is None:
        raise ValueError(
            f"even a budget of {least:g}, which the longest item needs alone, exceeds max_bytes: "
            "raise the limit, cut long items, or use a smaller model"
        )
    while fits < greatest and too_large > fits * (1 + max(precision, 1e-9)):
        budget = min(4 * fits, greatest) if too_large == math.inf else math.sqrt(fits * too_large)
        if (found := peak_if_fits(budget)) is None:
            too_large = budget
        else:
            fits, peak = budget, found
    return FoundBudget(fits, peak, None if too_large == math.inf else too_large)
