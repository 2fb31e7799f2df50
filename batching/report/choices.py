"""The rows that a comparison adds by itself, where they apply."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ..strategies.sorted import SortedBatchSampler
from ..strategies.steps import StepBatchSampler
from .subject import Subject
from .trial import sampler_options


def least_accumulation(subject: Subject, step_size: int, options: Mapping[str, Any]) -> int:
    """The accumulation with which steps of this size fit the limits."""
    return StepBatchSampler(subject.lengths, step_size, **sampler_options(options)).accumulate


def like_step_size(subject: Subject, options: Mapping[str, Any]) -> int | None:
    """The size of the other rows' steps, or the largest below that which fits the limits."""
    batches = options["world_size"] * options["accumulate"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if options["budget"] is None:
            size = options["batch_size"] * batches
        else:
            others = SortedBatchSampler(subject.lengths, **sampler_options(options))
            size = len(subject.lengths) * options["accumulate"] // len(others)
        for _ in range(40):
            try:
                if least_accumulation(subject, size, options) <= options["accumulate"]:
                    return int(size)
            except ValueError:
                pass
            size = max(batches, size * 19 // 20)
    return None
