"""Lexicons: a word on each line, followed by its phones, as Sphinx, CMUdict and Kaldi have it."""

from __future__ import annotations

import itertools
import re
from pathlib import Path

from .fields import numbered_fields

# Each word's pronunciations, the usual one first. A word that is merely listed has none.
Lexicon = dict[str, list[list[str]]]


def read_lexicon(path: Path) -> Lexicon:
    """Read a lexicon. ``WORD(2)``, or the same word again, is a further pronunciation."""
    lexicon: Lexicon = {}
    for number, (word, *rest) in numbered_fields(path):
        if word.startswith((";;", "##")) or (word == "#" and rest):
            continue
        phones = list(itertools.takewhile(lambda field: not field.startswith("#"), rest))
        if phones and re.fullmatch(r"\d*\.\d+", phones[0]):
            raise ValueError(
                f"{path}, line {number}: {phones[0]} is not a phone; give a lexicon without "
                "probabilities, such as Kaldi's lexicon.txt"
            )
        known = lexicon.setdefault(re.sub(r"(?<=.)\(\d+\)$", "", word), [])
        if phones and phones not in known:
            known.append(phones)
    if not lexicon:
        raise ValueError(f"{path} has no words")
    return lexicon
