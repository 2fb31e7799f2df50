"""Running a model over many utterances, in batches sorted by length."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from tqdm import tqdm

import batching

from ..data.inputs import pad
from ..models import Recogniser

STEPS_PER_BATCH = 8000
ITEMS_PER_BATCH = 64
Result = TypeVar("Result")


def decode(
    recogniser: Recogniser,
    load: Callable[[int], np.ndarray],
    steps: np.ndarray,
    finish: Callable[[np.ndarray], Result],
) -> list[Result]:
    """What ``finish`` makes of each utterance's scores (frames, outputs), in their order.

    Args:
        load: From an utterance's number to the network's inputs.
        steps: Their lengths. These only form the batches, so estimates will do.
    """
    if not len(steps):
        return []
    results = batching.OrderedResults(len(steps))
    budget = max(STEPS_PER_BATCH, float(steps.max()))
    sampler = batching.SortedBatchSampler(steps, budget=budget, batch_size=ITEMS_PER_BATCH)
    for batch in tqdm(sampler, "decode", leave=False, delay=2, disable=None):
        features, frames = pad([load(index) for index in batch])
        outputs = zip(*recogniser.outputs(features, frames), strict=True)
        results.add(batch, [finish(scores[: int(count)]) for scores, count in outputs])
    return results.gather(local=True)
