"""Telling users that a trainer's seed does not choose the batches."""

from __future__ import annotations

from ..core import internal
from ..core.checks import NotGiven, warn_user
from ..core.sampler import BatchSampler


def warn_if_unseeded(sampler: BatchSampler, setting: str) -> None:
    """Warn that ``setting`` was used and the sampler has no seed of its own.

    The sampler does not take that seed, because its saved states and its batches would change.
    """
    if isinstance(internal.options(sampler)[0].seed, NotGiven):
        warn_user(
            f"{setting} does not reach the sampler, so runs with different seeds get the same "
            "batches: give the sampler seed= as well"
        )
