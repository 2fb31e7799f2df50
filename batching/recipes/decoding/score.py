"""Word error rates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jiwer

COUNTS = ("words", "substitutions", "deletions", "insertions")


def score(
    references: Sequence[str], hypotheses: Sequence[str], groups: Sequence[str] = ()
) -> dict[str, Any]:
    """The ``wer`` and its counts; with a label for each utterance, the same under ``groups``."""
    counts = [_count(*pair) for pair in zip(references, hypotheses, strict=True)]
    result = pooled(counts)
    if groups:
        result["groups"] = {
            name: pooled(each for each, group in zip(counts, groups, strict=True) if group == name)
            for name in sorted(set(groups))
        }
    return result


def pooled(scores: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Several scores as one, weighted by their words. Without words, ``wer`` is ``None``."""
    scores = list(scores)
    totals = {name: sum(each[name] for each in scores) for name in COUNTS}
    words, *errors = totals.values()
    return {"wer": sum(errors) / words if words else None, **totals}


def _count(reference: str, hypothesis: str) -> dict[str, int]:
    said, heard = reference.split(), hypothesis.split()
    errors = 0, 0, len(heard)
    if said:  # older releases of jiwer refuse an empty reference
        aligned = jiwer.process_words(" ".join(said), " ".join(heard))
        errors = aligned.substitutions, aligned.deletions, aligned.insertions
    return dict(zip(COUNTS, (len(said), *errors), strict=True))
