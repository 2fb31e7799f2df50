"""What a recipe needs from its corpus."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ..decoding.lexicon import Lexicon

# A set of this name chooses the best epoch in place of the dev sets, and is not scored.
VALIDATION = "validation"


@dataclass(frozen=True)
class Utterances:
    """A set of utterances. ``load_audio(index, sample_rate)`` gives samples, and must pickle.

    ``groups`` has a label for each utterance, such as its environment, to score separately.
    ``lexicon`` has the phones of the words, where the corpus comes with them.
    """

    ids: list[str]
    texts: list[str]
    seconds: float | None
    load_audio: Callable[[int, int], np.ndarray]
    groups: list[str] = field(default_factory=list)
    lexicon: Lexicon = field(default_factory=dict)


class Source(Protocol):
    """A frozen dataclass of a corpus's options, which users change as ``data.NAME``.

    If some options or files decide only what is tested, it has a method `training_part` too.
    """

    def paths(self, corpus: Path | None) -> list[Path]:
        """The files and folders that ``read`` depends on."""

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets, by name: ``train``, then names that start with ``dev`` and with ``test``."""


def training_part(source: Source, corpus: Path | None) -> tuple[Source, list[Path]]:
    """The source with a fixed value for each option that only testing reads, and training's files.

    A trained model is kept for as long as these two stay the same.
    """
    if hasattr(source, "training_part"):
        return source.training_part(corpus)
    return source, source.paths(corpus)
