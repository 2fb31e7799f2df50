"""What a recipe needs from its corpus."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import numpy as np

from ..decoding.lexicon import Lexicon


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
    """A frozen dataclass of a corpus's options, which users change as ``data.NAME``."""

    def paths(self, corpus: Path | None) -> list[Path]:
        """The files and folders that ``read`` depends on."""

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets, by name: ``train``, then names that start with ``dev`` and with ``test``."""
