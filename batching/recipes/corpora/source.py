"""What a recipe needs from its corpus."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ...corpora.audio import Audio
from ..decoding.lexicon import Lexicon

# A set of this name chooses the best epoch in place of the dev sets, and is not scored.
VALIDATION = "validation"


@dataclass(frozen=True)
class Utterances:
    """A set of utterances. ``load_audio(index, sample_rate)`` gives samples, and must pickle.

    ``groups`` has a label for each utterance, such as its environment, to score separately.
    ``lexicon`` has the phones of the words, where the corpus comes with them.
    ``audio`` has each utterance's place, or else the recordings that the set is mixed from.
    """

    ids: list[str]
    texts: list[str]
    seconds: float | None
    load_audio: Callable[[int, int], np.ndarray]
    groups: list[str] = field(default_factory=list)
    lexicon: Lexicon = field(default_factory=dict)
    audio: list[Audio] = field(default_factory=list)
    has_own_audio: bool = False


def joined(parts: Sequence[Utterances], rows: Sequence[Sequence[int]]) -> Utterances:
    """Some ``rows`` of each part as one set. ``seconds`` stays that of the whole parts."""
    chosen = [(part, row) for part, some in zip(parts, rows, strict=True) for row in some]
    seconds = [part.seconds for part in parts if part.seconds is not None]
    return Utterances(
        ids=[part.ids[row] for part, row in chosen],
        texts=[part.texts[row] for part, row in chosen],
        seconds=sum(seconds) if len(seconds) == len(parts) else None,
        load_audio=functools.partial(_load_chosen, chosen),
        lexicon=parts[0].lexicon,
        audio=[audio for part in parts for audio in part.audio],
    )


def _load_chosen(chosen: list[tuple[Utterances, int]], index: int, sample_rate: int) -> np.ndarray:
    part, row = chosen[index]
    return part.load_audio(row, sample_rate)


class Source(Protocol):
    """A frozen dataclass of a corpus's options, which users change as ``data.NAME``.

    If some options decide only what is tested, its method ``training_options`` gives a copy with a
    fixed value for each. If its texts are scored in a normal form, ``normalise`` gives that form.
    """

    def paths(self, corpus: Path | None) -> list[Path]:
        """The files and folders that ``read`` depends on."""

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets, by name: ``train``, then names that start with ``dev`` and with ``test``."""
