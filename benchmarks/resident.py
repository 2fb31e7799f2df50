"""Batches from the resident store, against a DataLoader with pad_sequence over tensors in memory.

    python -m benchmarks.resident tables/chime4.tsv

The last column is the limit of any method on the CPU: one plain copy of a batch's bytes.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import batching
from batching.torch import ResidentStore

# For each kind of item: its rows for a second of the table, their shape, and their type.
KINDS = {
    "Characters": (15, (), torch.int64),
    "Narrow features": (25, (13,), torch.float32),
    "As in the digits recipe": (8, (96,), torch.float32),
    "Filter banks": (100, (80,), torch.float32),
    "Audio": (8000, (), torch.float32),
}
BATCH_SIZE, ROUNDS = 16, 5


def collate(items: list[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    return pad_sequence(items, batch_first=True), torch.tensor([len(item) for item in items])


def compare(name: str, items: list[torch.Tensor], device: str) -> None:
    lengths = np.array([len(item) for item in items])
    batches = list(batching.AlternatedBatchSampler(lengths, batch_size=BATCH_SIZE))
    loader = DataLoader(items, batch_sampler=batches, collate_fn=collate)
    resident = ResidentStore(items, device).loader(batches)
    for ours, theirs in zip(resident, loader, strict=True):
        if not all(torch.equal(a.cpu(), b) for a, b in zip(ours, theirs, strict=True)):
            raise SystemExit(f"{name}: the batches differ")
    rows = [len(batch) * int(lengths[batch].max()) for batch in batches]
    spans = torch.cat(items * 2)[: sum(rows)].to(device).split(rows)

    def transferred() -> Iterator[torch.Tensor]:
        return (padded.to(device) for padded, _ in loader)

    passes = [transferred, resident.__iter__, lambda: map(torch.clone, spans)]
    seconds = np.empty((ROUNDS, len(passes)))
    for repeat, which in np.ndindex(*seconds.shape):
        start = time.perf_counter()
        for _ in passes[which]():
            pass
        if device != "cpu":
            torch.cuda.synchronize()
        seconds[repeat, which] = time.perf_counter() - start
    slow, fast, copy = 1e6 * seconds.min(axis=0) / len(batches)
    shape = " x ".join(map(str, (round(lengths.mean()), *items[0].shape[1:])))
    ratios = f"{slow / fast:.1f}x | {slow / copy:.1f}x"
    print(f"| {name} | {shape} | {slow:,.0f} us | {fast:,.0f} us | {ratios} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", help="a corpus or a table of seconds")
    parser.add_argument("--utterances", type=int, default=1600, help="the size of a random subset")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    seconds = np.random.RandomState(0).permutation(batching.read_corpus(arguments.lengths).lengths)
    print("| Items | Mean shape | `DataLoader` | Store | Faster | A plain copy |")
    print("|---|---|---|---|---|---|")
    for name, (rate, shape, dtype) in KINDS.items():
        counts = np.ceil(rate * seconds[: arguments.utterances]).astype(int)
        items = [torch.full((count, *shape), n + 1, dtype=dtype) for n, count in enumerate(counts)]
        compare(name, items, arguments.device)


if __name__ == "__main__":
    main()
