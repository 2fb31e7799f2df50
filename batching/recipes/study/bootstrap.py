"""Bootstrap intervals for error rates, over both the seeds and the test utterances."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..decoding.score import score
from ..stages.score import Recognised, read_hypotheses

DRAWS = 2000
# For each seed, an array with a row for each test utterance: its word errors and its words.
Errors = Mapping[int, np.ndarray]


def read_test_errors(hypotheses: Path) -> np.ndarray:
    """The errors and words of each test utterance in a run's ``hypotheses.tsv``."""
    sets = read_hypotheses(hypotheses.parent)
    tests = [each for name, each in sets.items() if name.startswith("test")]
    return np.concatenate(list(map(utterance_errors, tests)))


def utterance_errors(recognised: Recognised) -> np.ndarray:
    """A row for each utterance: its word errors and its words."""
    rows = []
    for reference, hypothesis in zip(recognised.references, recognised.hypotheses, strict=True):
        counts = score([reference], [hypothesis])
        wrong = counts["substitutions"] + counts["deletions"] + counts["insertions"]
        rows.append((wrong, counts["words"]))
    return np.array(rows, float)


def interval(errors: Errors) -> dict[str, float]:
    """The mean error rate, and the ``low`` and ``high`` ends of its 95 % interval."""
    runs = np.array(list(errors.values()))
    return _interval(runs[:, :, 0], runs[0, :, 1])


def difference(errors: Errors, baseline: Errors) -> dict[str, float] | None:
    """The same for the error rate less the baseline's, paired by seed and by utterance.

    ``None`` if they have fewer than two seeds in common.
    """
    seeds = [seed for seed in errors if seed in baseline]
    if len(seeds) < 2:
        return None
    extra = np.array([errors[seed][:, 0] - baseline[seed][:, 0] for seed in seeds])
    return _interval(extra, baseline[seeds[0]][:, 1])


def paired(errors: np.ndarray, baseline: np.ndarray) -> dict[str, float]:
    """The same for two results of `utterance_errors` on the same utterances, with no seeds."""
    extra = errors[:, 0] - baseline[:, 0]
    return _interval(extra[None], baseline[:, 1])


def _interval(errors: np.ndarray, words: np.ndarray) -> dict[str, float]:
    """``errors`` has a row for each seed, and a column for each utterance."""
    random, (seeds, utterances) = np.random.RandomState(0), errors.shape
    rates = []
    for _ in range(DRAWS):
        mean = errors[random.randint(seeds, size=seeds)].mean(axis=0)
        drawn = random.randint(utterances, size=utterances)
        rates.append(mean[drawn].sum() / max(1, words[drawn].sum()))
    low, high = np.percentile(rates, [2.5, 97.5]).tolist()
    return {"mean": float(errors.mean(axis=0).sum() / words.sum()), "low": low, "high": high}
