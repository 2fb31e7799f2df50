"""Transcripts as CTC labels, and back."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

BLANK = 0


class Vocabulary:
    """Numbers the ``words`` or ``characters`` of transcripts from 1; 0 is CTC's blank."""

    def __init__(self, kind: str, tokens: Sequence[str]) -> None:
        self.kind, self.tokens = kind, list(tokens)
        self._numbers = {token: number for number, token in enumerate(self.tokens, 1)}

    @classmethod
    def of(cls, kind: str, texts: Iterable[str]) -> Vocabulary:
        """The vocabulary of some transcripts."""
        return cls(kind, sorted({token for text in texts for token in _split(kind, text)}))

    def __len__(self) -> int:
        return len(self.tokens) + 1

    def encode(self, text: str) -> np.ndarray:
        """A transcript's labels."""
        return np.array([self._numbers[token] for token in _split(self.kind, text)], np.int32)

    def decode(self, path: np.ndarray) -> str:
        """The text of a label for each frame: repeats are merged, then blanks dropped."""
        labels = path[(np.diff(path, prepend=BLANK) != 0) & (path != BLANK)]
        separator = " " if self.kind == "words" else ""
        return " ".join(separator.join(self.tokens[label - 1] for label in labels).split())


def frames_needed(labels: np.ndarray) -> int:
    """The fewest frames that CTC can align with the labels: a blank parts equal neighbours."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))


def _split(kind: str, text: str) -> Sequence[str]:
    return text.split() if kind == "words" else " ".join(text.split())
