"""A shuffled stream through a bounded buffer, beside Lhotse's dynamic bucketing.

python -m benchmarks.stream tables/ami-train.tsv
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections import deque
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

import batching

from .rivals import Cuts, indices_of, lhotse_sampler
from .sweep import LIMITS, judge
from .tables import print_table


def ours(spec: str, cuts: Cuts, epoch: int, buffer: int, limit: dict) -> Iterable[Any]:
    length = attrgetter("duration")
    return batching.batch_stream(
        cuts, length, strategy=spec, buffer_size=buffer, epoch=epoch, **limit
    )


def lhotse(buckets: int, cuts: Cuts, epoch: int, buffer: int, limit: dict) -> Iterable[Any]:
    limits = limit.get("batch_size"), limit.get("budget")
    sampler = lhotse_sampler(cuts, buckets, *limits, buffer_size=buffer)
    sampler.set_epoch(epoch)
    return sampler


BATCHERS = {
    "Auto": partial(ours, "auto"),
    "Auto, quick": partial(ours, "auto:quick=true"),
    "Alternated": partial(ours, "alternated"),
    "Lhotse, 30 buckets": partial(lhotse, 30),
    "Lhotse, 100 buckets": partial(lhotse, 100),
}


def quality_and_speed(name: str, lengths: list[float], buffer: int, limit: dict) -> list[str]:
    """Every batcher reads the same lazy stream of Lhotse's cuts, shuffled anew each epoch."""
    seconds = []

    def batches(epoch: int) -> list[list[int]]:
        cuts = Cuts(lengths, np.random.RandomState(epoch).permutation(len(lengths)).tolist())
        start = time.process_time()
        found = list(map(indices_of, BATCHERS[name](cuts, epoch, buffer, limit)))
        seconds.append(time.process_time() - start)
        return found

    point = judge(lengths, batches, buffer, limit.get("budget"))
    return [
        f"{100 * point.padding:.1f} %",
        f"{100 * point.repeat_rate:.1f} %",
        f"{point.largest:.0f} s",
        str(point.missing),
        f"{round(len(lengths) / min(seconds), -3):,.0f}",
    ]


def peak_megabytes(name: str, lengths: list[float], buffer: int, times: int) -> str:
    cuts = Cuts(lengths, np.random.RandomState(0).permutation(len(lengths)).tolist() * times)
    tracemalloc.start()
    deque(BATCHERS[name](cuts, 0, buffer, LIMITS["200 s"]), maxlen=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 1e6:.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", help="a corpus with lengths in seconds")
    parser.add_argument("--buffer", type=int, default=10_000)
    args = parser.parse_args()
    lengths = batching.read_corpus(args.table).lengths.tolist()
    rows = (
        [title, name, *quality_and_speed(name, lengths, args.buffer, limit)]
        for title, limit in LIMITS.items()
        for name in BATCHERS
    )
    header = ["Padding", "Repeat rate", "Largest batch", "Items lost", "Items a second"]
    print_table(f"A buffer of {args.buffer:,} items", ["Limit", "Batcher", *header], rows)
    runs = ("Auto, quick", 1), ("Auto, quick", 10), ("Lhotse, 30 buckets", 1)
    rows = (
        [name, f"{times * len(lengths):,}", peak_megabytes(name, lengths, args.buffer, times)]
        for name, times in runs
    )
    print_table("Peak memory at 200 s", ["Batcher", "Items", "Peak"], rows)


if __name__ == "__main__":
    main()
