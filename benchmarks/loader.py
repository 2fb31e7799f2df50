"""Our Loader with its meter, against a bare DataLoader, on speech features in memory.

    python -m benchmarks.loader

Both take the same batches, in one process, with the same collate function. Nothing is trained, so
this is the worst case for the share that the Loader adds. Passes alternate, and the figure is the
median ratio of their CPU times.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import batching
from batching.torch import Loader, pad_collate

FRAMES_A_SECOND = 100
MELS = 80
CHARACTERS_A_SECOND = 15


def by_pad_sequence(items: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return pad_sequence(items, batch_first=True), torch.tensor([len(item) for item in items])


def seconds_of(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def compare(items: list[Any], sampler: Any, collate: Any, passes: int, **options: Any) -> str:
    bare = DataLoader(items, batch_sampler=sampler.replace(), collate_fn=collate)
    ours = Loader(items, sampler.replace(), collate_fn=collate, **options)

    def bare_pass() -> None:
        for _ in bare:
            pass

    def our_pass() -> None:
        for _ in ours:
            pass
        ours.meter.result()

    bare_times = []
    our_times = []
    for number in range(passes):
        turns = [(bare_pass, bare_times), (our_pass, our_times)]
        for run, times in reversed(turns) if number % 2 else turns:
            times.append(seconds_of(run))
    if "plan" in str(ours.meter.result()):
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
