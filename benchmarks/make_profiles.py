"""Derive the built-in profiles from tables of real lengths.

python -m benchmarks.make_profiles tables
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

from batching.corpora import read_corpus
from batching.corpora.formats import profile

TABLES = {
    "chime4": (
        "chime4.tsv",
        "CHiME-4, all sets but tr05_simu (Vincent, Watanabe, Nugraha, Barker, Marxer)",
    ),
    "librispeech": (
        "librispeech-train-clean-100.tsv",
        "LibriSpeech train-clean-100 (Panayotov, Chen, Povey, Khudanpur; CC BY 4.0)",
    ),
    "ami": ("ami-train.tsv", "AMI Meeting Corpus, training turns (AMI Consortium; CC BY 4.0)"),
}


def quantile_ranks(count: int) -> np.ndarray:
    """Even steps, and ever finer ones towards the ends: the longest items set the padding."""
    even = np.linspace(0, count - 1, 151)
    short, long = np.geomspace(1, count / 50, 15), np.geomspace(1, count / 10, 80)
    return np.unique(np.concatenate([even, short, count - 1 - long]).round().astype(int))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, help="the folder that holds the tables")
    folder = parser.parse_args().tables
    lines = []
    for name, (file, about) in TABLES.items():
        lengths = np.sort(read_corpus(folder / file).lengths)
        ranks = quantile_ranks(len(lengths))
        entry = {"about": about, "count": len(lengths), "ranks": ranks.tolist()}
        entry["seconds"] = lengths[ranks].round(3).tolist()
        lines.append(f'"{name}": {json.dumps(entry)}')
    body = ",\n".join(lines)
    profile.PATH.write_text(f'{{"version": {profile.VERSION}, "profiles": {{\n{body}\n}}}}\n')


if __name__ == "__main__":
    main()
