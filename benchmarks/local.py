"""What do caches on several machines gain from `Local`, and what does it cost the batches?

python -m benchmarks.local TABLE
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

import batching
from batching.cache import CachedDataset

from .tables import print_table

RANKS, EPOCHS, ITEM_BYTES = 8, 3, 4000


class Counted:
    """Items of equal size. Each read is a miss of the cache around it."""

    def __init__(self, count: int) -> None:
        self.count, self.reads = count, 0

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> bytes:
        self.reads += 1
        return bytes(ITEM_BYTES)


def hit_rate(sampler: batching.BatchSampler, machines: int) -> float:
    """From the second epoch on, with one cache a machine that holds its share of the corpus."""
    source = Counted(count := len(sampler.lengths))
    with tempfile.TemporaryDirectory() as folder:
        probe = CachedDataset(source, folder, key="probe", max_bytes=1e9)
        probe[0]
        room = probe.usage().bytes * -(-count // machines)
        caches = [
            CachedDataset(source, folder, key=f"{n}", max_bytes=room) for n in range(machines)
        ]
        for epoch in range(EPOCHS):
            source.reads = 0 if epoch == 1 else source.reads
            for number, batch in enumerate(sampler.plan(epoch, all_ranks=True)):
                for index in batch:
                    caches[number % RANKS * machines // RANKS][index]
    return 1 - source.reads / count / (EPOCHS - 1)


def row(lengths: np.ndarray, machines: int, local: bool) -> list[object]:
    using = [batching.Local(machines)] * local
    sampler = batching.AutoBatchSampler(lengths, budget=200, world_size=RANKS, using=using)
    found = batching.measure(lengths, sampler, world_size=RANKS, epochs=EPOCHS)
    shares = hit_rate(sampler, machines), found.repeat_rate, found.efficiency
    return [machines, "yes" if local else "no", *(f"{share:.1%}" for share in shares)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a corpus with lengths in seconds")
    lengths = batching.read_corpus(parser.parse_args().table).lengths
    rows = (row(lengths, machines, local) for machines in (2, 8) for local in (False, True))
    header = ["Machines", "Local", "Hit rate", "Repeat rate", "Efficiency"]
    print_table(f"auto at 200 s on {RANKS} ranks", header, rows)
