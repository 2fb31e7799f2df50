"""The score stage: error rates, and the tables of each utterance's words and errors."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..._text import TextFile
from ..corpora.chime4 import Chime4, as_scored
from ..decoding.score import aligned_errors, character_score, pooled, score
from ..files import formula_warning, read_json, write_json, write_table, write_text

# From version 2 on, results have character errors, and the hypotheses beside them are quoted.
RESULTS_VERSION = 2
SCORE_FILES = ("hypotheses.tsv", "errors.txt", "results.json")


class Recognised(NamedTuple):
    """What was said in a set's utterances and what was heard. ``groups`` are scored apart too."""

    ids: Sequence[str]
    references: Sequence[str]
    hypotheses: Sequence[str]
    groups: Sequence[str] = ()

    def normalised(self, normalise: Callable[[str], str]) -> Recognised:
        """With both kinds of text in the form that is scored."""
        return self._replace(
            references=list(map(normalise, self.references)),
            hypotheses=list(map(normalise, self.hypotheses)),
        )


def is_chime4(settings: Mapping[str, Any]) -> bool:
    """Whether a run with these settings is one of CHiME-4."""
    return settings["data"] == Chime4.__name__


def normaliser(settings: Mapping[str, Any]) -> Callable[[str], str]:
    """What the corpus of a run with these settings does to a text before it is scored."""
    return as_scored if is_chime4(settings) else str


def word_error_rates(sets: Mapping[str, Recognised]) -> dict[str, Any]:
    """``wer`` over all test sets, ``dev_wer`` over all dev sets, and each one's under ``sets``."""
    scores = {name: score(*each[1:]) for name, each in sets.items()}
    test = pooled(each for name, each in scores.items() if name.startswith("test"))
    dev = pooled(each for name, each in scores.items() if name.startswith("dev"))
    return {"wer": test["wer"], "dev_wer": dev["wer"], "sets": scores}


def write_scores(
    folder: Path,
    sets: Mapping[str, Recognised],
    details: Mapping[str, Any],
    say: Callable[[str], None],
) -> None:
    """Write the `SCORE_FILES`. ``details`` follow the error rates in the results."""
    rows = [(name, *row) for name, each in sets.items() for row in zip(*each[:3], strict=True)]
    write_table(folder / "hypotheses.tsv", [("set", "id", "reference", "hypothesis"), *rows])
    if warning := formula_warning(rows):
        say(f"score: {warning}")
    listing = (aligned_errors(f"{name} {key}", *texts) for name, key, *texts in rows)
    write_text(folder / "errors.txt", "".join(listing))

    results = word_error_rates(sets)
    for name, each in sets.items():
        results["sets"][name] |= character_score(each.references, each.hypotheses)
    for key, role in (("cer", "test"), ("dev_cer", "dev")):
        chosen = [each for name, each in results["sets"].items() if name.startswith(role)]
        characters = sum(each["characters"] for each in chosen)
        errors = sum(each["character_errors"] for each in chosen)
        results[key] = errors / characters if characters else None
    write_json(folder / "results.json", {"version": RESULTS_VERSION, **results, **details})


def read_results(folder: Path) -> dict[str, Any]:
    """The content of a folder's ``results.json``."""
    results = read_json(folder / "results.json", RESULTS_VERSION)
    if "wer" not in results or "settings" not in results:
        raise ValueError(f"{folder / 'results.json'} was not written by a recipe")
    return results


def read_hypotheses(folder: Path) -> dict[str, Recognised]:
    """The sets in a folder's ``hypotheses.tsv``."""
    is_quoted = "cer" in read_results(folder)
    path = folder / "hypotheses.tsv"
    sets: dict[str, list[list[str]]] = {}
    text = "".join(TextFile(path).blocks(universal=False))
    # The releases left a carriage return in a transcript unquoted. It parts words as a space does.
    text = text.replace("\r\n", "\n").replace("\r", " ")
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text), "excel-tab", quoting=quoting)
    next(reader, None)
    for row in reader:
        if len(row) != 4:
            raise ValueError(f"{path}, line {reader.line_num}: expected 4 columns")
        sets.setdefault(row[0], []).append(row[1:])
    return {name: Recognised(*zip(*rows, strict=True)) for name, rows in sets.items()}
