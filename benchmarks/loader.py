"""Our Loader with its meter, against a bare DataLoader, on speech features in memory.

    python -m benchmarks.loader

Both take the same sampler's batches, in one process, with the same collate function. Nothing is
trained, so this is the worst case for the share that the Loader adds. The two take turns every few
batches, so that a busy machine slows both alike. The figure is the median, over the passes, of the
ratio of their CPU times. Ours includes reading the meter after each pass.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import batching
from batching.torch import Loader, pad_collate

FRAMES_A_SECOND = 100
MELS = 80
TURN = 8  # batches
CHARACTERS_A_SECOND = 15


def by_pad_sequence(items: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return pad_sequence(items, batch_first=True), torch.tensor([len(item) for item in items])


def batches_of(loader: Any) -> Iterator[None]:
    """One pass, as a loop would take it, that can be paused after each batch."""
    for _ in loader:
        yield
    if isinstance(loader, Loader):
        loader.meter.result()


def seconds_of(*loaders: Any) -> list[float]:
    """The CPU time of one pass over each of some loaders of one length."""
    passes = [batches_of(loader) for loader in loaders]
    seconds = [0.0] * len(loaders)
    for _ in range(len(loaders[0]) // TURN + 1):
        for number, batches in enumerate(passes):
            start = time.process_time()
            for _ in islice(batches, TURN):
                pass
            seconds[number] += time.process_time() - start
    return seconds


def compare(items: list[Any], sampler: Any, collate: Any, passes: int, **options: Any) -> str:
    bare = DataLoader(items, batch_sampler=sampler.replace(), collate_fn=collate)
    ours = Loader(items, sampler.replace(), collate_fn=collate, **options)
    ours.set_epoch(passes)  # or it would find its items in the CPU's cache
    bare_times, our_times = zip(*(seconds_of(bare, ours) for _ in range(passes)), strict=True)
    if not ours.meter.result().counted:
        raise SystemExit("the meter did not count the tensors")

    extras = [100 * (our / other - 1) for our, other in zip(our_times, bare_times, strict=True)]
    low, median, high = statistics.quantiles(extras, n=4)
    each = 1000 * statistics.median(bare_times) / len(bare)
    return f"{each:.2f} | {median:+.1f} % ({low:+.1f} to {high:+.1f}) | {extras[0]:+.1f} %"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("corpus", nargs="?", default="chime4")
    parser.add_argument("--passes", type=int, default=15)
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    seconds = batching.read_corpus(arguments.corpus).lengths
    features = [torch.ones(int(FRAMES_A_SECOND * each), MELS) for each in seconds]
    with_labels = [
        {"id": str(n), "features": x, "labels": torch.ones(int(CHARACTERS_A_SECOND * each)).long()}
        for n, (x, each) in enumerate(zip(features, seconds, strict=True))
    ]
    by_budget = batching.AutoBatchSampler(seconds, budget=200)
    by_count = batching.AutoBatchSampler(seconds, batch_size=8)
    cases = [
        ("Features, 200 s, `pad_collate`", features, by_budget, pad_collate, {}),
        ("With ids and labels", with_labels, by_budget, pad_collate, {}),
        ("With `skip_bad=10`", features, by_budget, pad_collate, {"skip_bad": 10}),
        ("With `pad_sequence`", features, by_budget, by_pad_sequence, {}),
        ("Features, 8 items, `pad_collate`", features, by_count, pad_collate, {}),
    ]
    print("| Batches | `DataLoader`, ms a batch | `Loader` adds (quartiles) | In the first pass |")
    print("|---|---|---|---|")
    for name, items, sampler, collate, options in cases:
        row = compare(items, sampler, collate, arguments.passes, **options)
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
