"""Each strategy's setting, swept from nearly sorted to nearly random."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ..meter import Measurement, measure
from ..strategies.registry import create
from .subject import Subject
from .trial import progress

SETTINGS = {"bucket": "buckets", "alternated": "bins", "auto": "max_padding"}
Sweeps = dict[str, dict[str, Measurement]]


def sweep(names: Iterable[str], subject: Subject, options: Mapping[str, Any]) -> Sweeps:
    """For those of the named strategies that have a setting, the figures at several values."""
    sweeps: Sweeps = {name: {} for name in names if name in SETTINGS}
    if not sweeps:
        return sweeps

    def figures(spec: str, epochs: int) -> Measurement:
        sampler = create(spec, subject.lengths, **options)
        return measure(sampler.lengths, sampler, epochs=epochs, world_size=sampler.world_size)

    least, most = figures("sorted", 1), figures("random", 1)
    # From twice what sorting pads, which no target can go below.
    start = max(2 * least.padding, most.padding / 100, 1e-4)
    targets = np.geomspace(start, max(start, most.padding * 0.8), 7)
    values = {
        "bucket": [count for count in (64, 32, 16, 8, 4, 2, 1) if count <= least.batches],
        "alternated": np.geomspace(2, max(2, least.batches), 8).round().astype(int).tolist(),
        "auto": [float(f"{min(target, 1):.2g}") for target in targets],
    }
    specs = [(n, f"{n}:{SETTINGS[n]}={value}") for n in sweeps for value in values[n]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "max_padding")  # nobody asked for these targets
        for name, spec in progress(list(dict.fromkeys(specs)), "sweeping", subject):
            with suppress(ValueError):  # so few items that this setting has no plan for the ranks
                sweeps[name][spec] = figures(spec, 2)
    return sweeps
