"""Do two columns both pad little, and does a mix keep its shares? On the real tables.

python -m benchmarks.pieces TABLES
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import batching

SHARES = {"chime4": 0.2, "librispeech-train-clean-100": 0.5, "ami-train": 0.3}


def two_columns(table: Path) -> None:
    names = "duration", "characters"
    rows = np.stack([batching.read_corpus(table, column=name).lengths for name in names], axis=1)
    print(
        "| Grouped by | Strategy | Duration | Characters | Repeat rate |\n|---|---|---:|---:|---:|"
    )
    for label, lengths in ("duration", rows[:, 0]), ("both", rows):
        for spec in "sorted", "alternated", "auto:max_padding=0.06":
            sampler = batching.create(spec, lengths, batch_size=32)
            result = batching.measure(rows, sampler, epochs=3)
            shares = (f"{share:.1%}" for share in (*result.column_padding, result.repeat_rate))
            print(f"| {label} | `{sampler.spec}` | {' | '.join(shares)} |")


def mixed(tables: Path, epochs: int = 20) -> None:
    parts = [
        batching.read_corpus(tables / f"{name}.tsv", column="duration").lengths for name in SHARES
    ]
    lengths, sources = np.concatenate(parts), np.repeat(list(SHARES), list(map(len, parts)))
    sampler = batching.AutoBatchSampler(lengths, budget=200, using=[batching.Mix(sources, SHARES)])
    results = [batching.measure(lengths, sampler.plan(e), sources=sources) for e in range(epochs)]
    print(f"\n| Source | Wanted | Lowest of {epochs} epochs | Highest |\n|---|---:|---:|---:|")
    for name, wanted in SHARES.items():
        shares = [result.by_source[name] / result.real for result in results]
        print(f"| {name} | {wanted:.0%} | {min(shares):.3%} | {max(shares):.3%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder with the three tables of lengths")
    folder = parser.parse_args().tables
    two_columns(folder / "chime4.tsv")
    mixed(folder)
