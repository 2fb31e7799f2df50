"""SpecAugment (Park et al., arXiv 1904.08779) as masks for a padded batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..config import Config


def spec_masks(
    config: Config, epoch: int, items: Sequence[int], steps: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """Factors of 0 and 1, of shapes (items, steps, 1) and (items, 1, stack * width).

    An item's masks follow from the seed, the epoch and the item. So every strategy sees the
    same augmented data, and a resumed run sees what it would have seen.
    """
    options, stack = config.augment, config.model.stack
    step_seconds = config.features.frame_seconds * stack
    times = np.ones((len(items), steps.max(), 1), np.float32)
    bands = np.ones((len(items), 1, width), np.float32)
    for row, (item, length) in enumerate(zip(items, steps.tolist(), strict=True)):
        random = np.random.Generator(np.random.PCG64([config.training.seed, epoch, item]))
        _clear(bands[row, 0], options.band_masks, options.band_width, random)
        count = int(options.time_masks_per_second * length * step_seconds + random.random())
        widest = min(round(options.time_width / step_seconds), length // 5)
        _clear(times[row, :length], count, widest, random)
    return times, np.tile(bands, stack)


def _clear(mask: np.ndarray, count: int, widest: int, random: np.random.Generator) -> None:
    for size, place in random.random((count, 2)).tolist():
        width = int(size * (min(widest, len(mask)) + 1))
        start = int(place * (len(mask) - width + 1))
        mask[start : start + width] = 0
