"""The cache's hit rate beside LRU, its speed, and two jobs that fill it at once.

python -m benchmarks.cache tables/chime4.tsv
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

import batching
from batching.cache import CachedDataset

FRAME_BYTES = 80 * 2  # 80 mel bands in float16
EPOCHS = 3


class Features:
    """Counts what it prepares."""

    def __init__(self, frames: np.ndarray, delay: float = 0.0) -> None:
        self.frames, self.delay, self.prepared, self.prepared_frames = frames, delay, 0, 0

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> np.ndarray:
        self.prepared += 1
        self.prepared_frames += self.frames[index]
        if self.delay:
            time.sleep(self.delay)
        return np.full((self.frames[index], 80), index % 1000, np.float16)


def epoch_order(spec: str, frames: np.ndarray, epoch: int) -> list[int]:
    return batching.create(spec, frames, batch_size=16).plan(epoch).indices.tolist()


def lru_hit_rate(spec: str, frames: np.ndarray, limit: float) -> float:
    held: OrderedDict[int, int] = OrderedDict()
    used = hits = 0
    for epoch in range(1 + EPOCHS):
        for index in epoch_order(spec, frames, epoch):
            if index in held:
                held.move_to_end(index)
                hits += 1
                continue
            held[index] = frames[index] * FRAME_BYTES
            used += held[index]
            while used > limit:
                used -= held.popitem(last=False)[1]
    return hits / (EPOCHS * len(frames))


def hit_rates(frames: np.ndarray) -> None:
    print(
        "| Strategy | Cache | Hit rate | By bytes | LRU | File / limit |\n|---|---|---|---|---|---|"
    )
    for spec in "random", "bucket", "alternated", "sorted":
        for share in 0.35, 0.65:
            source, limit = Features(frames), share * frames.sum() * FRAME_BYTES
            with tempfile.TemporaryDirectory() as folder:
                cached = CachedDataset(source, folder, key="features", max_bytes=limit)
                source.prepared = source.prepared_frames = 0  # construction tries a few items
                for epoch in range(1 + EPOCHS):
                    for index in epoch_order(spec, frames, epoch):
                        cached[index]
                on_disk = sum(path.stat().st_size for path in Path(folder).rglob("*.mdb"))
            rate = 1 - (source.prepared - len(frames)) / (EPOCHS * len(frames))
            by_bytes = 1 - (source.prepared_frames / frames.sum() - 1) / EPOCHS
            rates = f"{rate:.1%} | {by_bytes:.1%} | {lru_hit_rate(spec, frames, limit):.1%}"
            print(f"| `{spec}` | {share:.0%} | {rates} | {on_disk / limit:.2f} |")


def speed(frames: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cached, times = CachedDataset(Features(frames), folder, key="k", max_bytes=1e12), []
        for epoch in range(1 + EPOCHS):
            order, start = epoch_order("random", frames, epoch), time.perf_counter()
            for index in order:
                cached[index]
            times.append(1e6 * (time.perf_counter() - start) / len(frames))
    size = frames.mean() * FRAME_BYTES / 1e3
    print(
        f"\nAn item of {size:.0f} kB: {times[0]:.0f} us to store, {min(times[1:]):.0f} us to read."
    )


def job(frames: np.ndarray, folder: str, epoch: int, start: Any, counts: Any) -> None:
    source, order = Features(frames, delay=0.001), epoch_order("random", frames, epoch)
    cached = CachedDataset(source, folder, key="features", max_bytes=1e12)
    source.prepared = 0  # construction tries a few items
    start.wait()
    right = all(cached[index][0, 0] == index % 1000 for index in order)
    counts.put((source.prepared, right))


def two_jobs(frames: np.ndarray) -> None:
    context = multiprocessing.get_context("spawn")
    for name, epochs in ("the same order", (0, 0)), ("different orders", (0, 1)):
        start, counts = context.Barrier(2), context.Queue()
        with tempfile.TemporaryDirectory() as folder:
            jobs = [
                context.Process(target=job, args=(frames, folder, epoch, start, counts))
                for epoch in epochs
            ]
            for each in jobs:
                each.start()
            (first, right), (second, also_right) = counts.get(timeout=600), counts.get(timeout=600)
            for each in jobs:
                each.join()
        verdict = "all right" if right and also_right else "SOME WRONG"
        print(f"Two jobs, {name}: prepared {first:,} + {second:,} of {len(frames):,}, {verdict}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", help="a corpus or a table of seconds")
    parser.add_argument("--utterances", type=int, default=3000, help="the size of a random subset")
    arguments = parser.parse_args()
    seconds = np.random.RandomState(0).permutation(batching.read_corpus(arguments.lengths).lengths)
    frames = np.ceil(100 * seconds[: arguments.utterances]).astype(int).clip(1)
    hit_rates(frames)
    speed(frames)
    two_jobs(frames)


if __name__ == "__main__":
    main()
