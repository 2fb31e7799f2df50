"""Word and character error rates, and the alignments that they come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jiwer

COUNTS = ("words", "substitutions", "deletions", "insertions")
_CASE_MATTERS_FROM = 0.1  # of the words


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


def character_score(references: Sequence[str], hypotheses: Sequence[str]) -> dict[str, Any]:
    """The ``cer`` and its counts. One space between two words counts as a character."""
    said = list(map(_spaced, references))
    aligned = jiwer.process_characters(said, list(map(_spaced, hypotheses)))
    errors = aligned.substitutions + aligned.deletions + aligned.insertions
    characters = sum(map(len, said))
    cer = errors / characters if characters else None
    return {"cer": cer, "characters": characters, "character_errors": errors}


def aligned_errors(name: str, reference: str, hypothesis: str) -> str:
    """An utterance's words one above the other, with each error marked S, D or I."""
    aligned = jiwer.process_words(_spaced(reference), _spaced(hypothesis))
    picture = jiwer.visualize_alignment(aligned, show_measures=False, skip_correct=False)
    lines = [line.rstrip() for line in picture.split("\n")[1:] if line.strip()]
    errors = aligned.substitutions + aligned.deletions + aligned.insertions
    title = f"{_spaced(name)}: {errors} wrong in {len(reference.split())} words"
    return "\n".join([title, *lines, "", ""])


def case_hint(references: Sequence[str], hypotheses: Sequence[str]) -> str | None:
    """A sentence on the errors that are only upper against lower case, if they are many."""
    wer = score(references, hypotheses)["wer"]
    folded = score([text.lower() for text in references], [text.lower() for text in hypotheses])
    if wer is None or wer - folded["wer"] < _CASE_MATTERS_FROM:
        return None
    return (
        "the model and the transcripts differ in upper and lower case: "
        f"without regard to case, the WER is {folded['wer']:.2%}"
    )


def _count(reference: str, hypothesis: str) -> dict[str, int]:
    aligned = jiwer.process_words(_spaced(reference), _spaced(hypothesis))
    counts = len(reference.split()), aligned.substitutions, aligned.deletions, aligned.insertions
    return dict(zip(COUNTS, counts, strict=True))


def _spaced(text: str) -> str:
    return " ".join(text.split())
