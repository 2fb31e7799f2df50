"""Built-in profiles: the count and quantiles of the lengths of well-known corpora."""

import json
from pathlib import Path

import numpy as np

from ..errors import CorpusError
from ..part import Part

NAMES = ("chime4", "librispeech", "ami")
VERSION = 1
PATH = Path(__file__).with_name("profiles.json")


def read(name: str, part: Part) -> None:
    """Interpolate between the quantiles, which are given by rank."""
    stored = json.loads(PATH.read_text(encoding="utf-8"))
    if stored["version"] != VERSION:
        raise CorpusError(f"{PATH}: the version {stored['version']!r} is not known")
    profile = stored["profiles"][name]
    count, ranks = profile["count"], profile["ranks"]
    lengths = np.interp(np.arange(count), ranks, profile["seconds"]).round(4)
    # No corpus is sorted by length. RandomState's stream is the same in every NumPy.
    part.lengths = np.random.RandomState(0).permutation(lengths)
    part.format = "built-in profile (an approximation)"
    part.column = f"{len(ranks)} quantiles"
    part.note(profile["about"])
