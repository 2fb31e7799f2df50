"""Speed perturbation (Ko et al., 2015): copies of the training set, played faster and slower."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..corpora.source import Utterances
from .features import resample


def at_speeds(utterances: Utterances, speeds: Sequence[float]) -> Utterances:
    """One copy of the set for each speed. A copy is an item of its own, with its own length."""
    seconds = utterances.seconds
    return replace(
        utterances,
        ids=[f"sp{speed:g}-" * (speed != 1) + key for speed in speeds for key in utterances.ids],
        texts=utterances.texts * len(speeds),
        seconds=None if seconds is None else sum(seconds / speed for speed in speeds),
        load_audio=functools.partial(_load, utterances.load_audio, len(utterances.ids), speeds),
        groups=utterances.groups * len(speeds),
    )


def _load(
    load_audio: Callable[[int, int], np.ndarray],
    count: int,
    speeds: Sequence[float],
    index: int,
    sample_rate: int,
) -> np.ndarray:
    copy, original = divmod(index, count)
    return resample(load_audio(original, sample_rate), sample_rate * speeds[copy], sample_rate)
