"""The stall meter's overhead, and the meter and the diagnosis against delays put in on purpose.

python -m benchmarks.stalls
"""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader

import batching
from batching.recipes.catalogue import RECIPES
from batching.recipes.models.torch import Recogniser
from batching.recipes.models.weights import initial_weights
from batching.timing import StallMeter, diagnose
from benchmarks.epoch_time import INPUTS, OUTPUTS, RandomCorpus

BATCHES = 20


@dataclass(frozen=True)
class Pipeline:
    """Sleeps for so many milliseconds a batch. Sleepers need no core each."""

    fetch: float
    prepare: float
    compute: float
    workers: int

    def __getitem__(self, index: int) -> int:
        time.sleep((self.fetch + self.prepare) / 1e3)
        return index

    def loader(self, batches: Iterable[list[int]]) -> DataLoader:
        return DataLoader(self, batch_sampler=batches, collate_fn=list, num_workers=self.workers)

    def step(self, batch: Any) -> None:
        time.sleep(self.compute / 1e3)

    def milliseconds(self) -> float:
        """A batch's, once the workers are running."""
        ends = []
        for batch in self.loader([[n] for n in range(BATCHES)]):
            self.step(batch)
            ends.append(time.perf_counter())
        return 1e3 * (ends[-1] - ends[3]) / (BATCHES - 4)


def overhead() -> None:
    """The meter's own time, which a real step's noise would hide, as a share of such a step."""
    steps = np.random.RandomState(0).randint(25, 100, 80_000)
    sampler = batching.AlternatedBatchSampler(steps, batch_size=16)
    ready = [torch.from_numpy(steps[items]) for items in sampler.plan(0)]
    recogniser = Recogniser(initial_weights(RECIPES["digits"].model, INPUTS, OUTPUTS))
    batch = RandomCorpus(steps).batch(np.flatnonzero(steps == 50)[:16], 50)

    class Loader(list):
        batch_sampler = sampler

    def best(loader: Iterable[Any], action: Any = id) -> float:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            count = sum(1 for _ in map(action, loader))
            times.append((time.perf_counter() - start) / count)
        return min(times)

    step = best([batch] * 10, recogniser.step)
    meters = {
        "the sampler": StallMeter(Loader(ready)),
        "each batch": StallMeter(ready, lambda b: b),
    }
    for source, meter in meters.items():
        extra = best(meter) - best(ready)
        share = f"{extra / step:.3%} of a {1e3 * step:.1f} ms step"
        print(f"Lengths from {source}: {1e6 * extra:.1f} us a step, {share}")


def split() -> None:
    pipeline = Pipeline(fetch=20, prepare=10, compute=40, workers=0)
    meter = StallMeter(pipeline.loader([[0]] * BATCHES), lambda batch: [1, 2])
    for batch in meter:
        pipeline.step(batch)
    found = " / ".join(f"{1e3 * s / BATCHES:.1f}" for s in meter.result().as_dict().values())
    print(f"\nWaiting / data / padding: put in 30 / 30 / 10 ms, found {found} ms\n")


def diagnoses() -> None:
    print(
        "| Workers | Put in | Found | Bottleneck | 4 workers | Half cached | Step twice as fast |"
    )
    print("|---|---|---|---|---|---|---|")
    for pipeline in Pipeline(30, 10, 15, 0), Pipeline(15, 45, 10, 2), Pipeline(30, 10, 30, 2):
        found = diagnose(
            pipeline.step,
            pipeline.loader,
            [[n] for n in range(2 * BATCHES)],
            make_cached=replace(pipeline, fetch=0).loader,
        )
        change = partial(replace, pipeline)
        trials = [
            (found.predict(workers=4), change(workers=4)),
            (found.predict(cache_share=0.5), change(fetch=pipeline.fetch / 2)),
            (found.predict(speedup=2), change(compute=pipeline.compute / 2)),
        ]
        cells = [
            pipeline.workers,
            f"{pipeline.fetch} / {pipeline.prepare} / {pipeline.compute}",
            " / ".join(f"{1e3 * each:.1f}" for each in (found.fetch, found.prepare, found.ready)),
            found.bottleneck,
            *(f"{1e3 * guess:.1f} ({changed.milliseconds():.1f})" for guess, changed in trials),
        ]
        print("|", " | ".join(map(str, cells)), "|")
    print("\nMilliseconds of fetch / prepare / compute; then predicted (measured) ones a batch.")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")
    overhead()
    split()
    diagnoses()
