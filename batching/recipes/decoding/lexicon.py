"""Lexicons: a word on each line, followed by its phones, as Sphinx, CMUdict and Kaldi have it."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from .fields import numbered_fields

# Each word's pronunciations, the usual one first. A word that is merely listed has none.
Lexicon = dict[str, list[list[str]]]


def read_lexicon(path: Path, encoding: str | None = None) -> Lexicon:
    """Read a lexicon. ``WORD(2)``, or the same word again, is a further pronunciation."""
    lexicon: Lexicon = {}
    joined = None  # the first line that is one field only because of its kind of spaces
    for number, (word, *rest) in numbered_fields(path, encoding):
        if word.startswith((";;", "##")) or (word == "#" and rest):
            continue
        phones = list(itertools.takewhile(lambda field: not field.startswith("#"), rest))
        if phones and re.fullmatch(r"\d*\.\d+", phones[0]):
            raise ValueError(
                f"{path}, line {number}: {phones[0]} is not a phone; give a lexicon without "
                "probabilities, such as Kaldi's lexicon.txt"
            )
        if joined is None and not phones and len(word.split()) > 1:
            joined = number
        if any(len(phone.split()) > 1 for phone in phones):
            raise _odd_spaces(path, number)
        known = lexicon.setdefault(re.sub(r"(?<=.)\(\d+\)$", "", word), [])
        if phones and phones not in known:
            known.append(phones)
    if not lexicon:
        raise ValueError(f"{path} has no words")
    if joined is not None and any(lexicon.values()):
        raise _odd_spaces(path, joined)
    return lexicon


def _odd_spaces(path: Path, number: int) -> ValueError:
    return ValueError(
        f"{path}, line {number}: no-break or other unusual spaces part its fields; "
        "replace them with plain spaces"
    )
