"""Noticing steps that each hold one length, as under ``batch_size`` alone on several ranks."""

from __future__ import annotations

import numpy as np

from ..arrays import Floats, columns
from ..scheduler import Schedule

_SAMPLED_STEPS = 64
_FEWEST_STEPS = 3
# Of the lengths' variance, the share between steps from which a step counts as of one length.
_ONE_LENGTH = 2 / 3


def warn_if_steps_hold_one_length(schedule: Schedule, lengths: Floats) -> None:
    """Log a warning with the cure, if the lengths vary between the steps and hardly within them."""
    step_batches = schedule.hardware.step_batches
    count = len(schedule.batches) // step_batches
    if count < _FEWEST_STEPS:
        return
    order = np.arange(len(schedule.batches)) if schedule.order is None else schedule.order
    chosen = np.unique(np.linspace(0, count - 1, _SAMPLED_STEPS).astype(np.int64))
    sample = schedule.batches.take(order.reshape(count, step_batches)[chosen].ravel())

    drawn = columns(lengths)[0][sample.indices]
    steps = np.split(drawn, sample.offsets[step_batches:-1:step_batches])
    within = sum(len(step) * step.var() for step in steps) / len(drawn)
    if np.ptp(drawn) and within <= (1 - _ONE_LENGTH) * drawn.var():
        import logging  # which takes longer to import than a sampler does

        logging.getLogger("batching").warning(
            "on %d ranks, each optimiser step holds items of nearly one length, which can cost "
            "accuracy in training: give the sampler a budget, or use StepBatchSampler",
            schedule.hardware.world_size,
        )
