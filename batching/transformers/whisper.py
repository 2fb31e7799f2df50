"""The size of Whisper's batches, whose features have one width and do not show the audio's."""

from __future__ import annotations

from typing import Any

from ..core.arrays import columns
from ..core.sampler import BatchSampler
from ..meter.shapes import Measure

_WINDOW_SECONDS = 30


def measure_for(model: Any, sampler: BatchSampler | None) -> Measure | None:
    """The loader's ``measure``, if the model is a Whisper and the lengths are seconds."""
    model_type = getattr(getattr(model, "config", None), "model_type", None)
    if sampler is None or model_type != "whisper":
        return None
    # Whole numbers may count labels or samples.
    has_fractions = (columns(sampler.lengths)[0] % 1).any()
    return _padded_seconds if has_fractions else None


def _padded_seconds(batch: Any) -> float:
    return len(batch["input_features"]) * _WINDOW_SECONDS
