"""Transcripts as CTC labels, and back."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import extractOne

from ..decoding.lexicon import Lexicon
from ..decoding.words import Span, text_of

BLANK = 0
WORD_END = "_E"


class Vocabulary:
    """Numbers the ``words``, ``characters`` or ``phones`` of transcripts from 1; 0 is the blank.

    A word's last phone is a token of its own, such as ``IY_E``, so that phones show where words
    end. ``lexicon`` has the phones of the training words, the most frequent word first.
    """

    def __init__(self, kind: str, tokens: Sequence[str], lexicon: Lexicon | None = None) -> None:
        self.kind, self.tokens, self.lexicon = kind, list(tokens), lexicon or {}
        self._numbers = {token: number for number, token in enumerate(self.tokens, 1)}

    @classmethod
    def of(cls, kind: str, texts: Iterable[str], lexicon: Lexicon | None = None) -> Vocabulary:
        """The vocabulary of some transcripts. For phones, ``lexicon`` must have all their words."""
        texts, used = list(texts), {}
        if kind == "phones":
            words = [w for w, _ in Counter(w for t in texts for w in t.split()).most_common()]
            used = {word: (lexicon or {}).get(word, []) for word in words}
            if missing := [word for word, known in used.items() if not known]:
                raise ValueError(
                    f"{len(missing):,} of the {len(words):,} training words have no pronunciation, "
                    f"first {missing[0]!r}: model.tokens=phones needs them all in model.lexicon"
                )
        split = cls(kind, [], used)._split
        return cls(kind, sorted({token for text in texts for token in split(text)}), used)

    def __len__(self) -> int:
        return len(self.tokens) + 1

    @property
    def separator(self) -> int:
        """The label between two words: the space, or the blank if the tokens need none."""
        return self._numbers.get(" ", BLANK)

    def extended(self, other: Vocabulary) -> Vocabulary:
        """These tokens under their present numbers, then those that only ``other`` has."""
        new = [token for token in other.tokens if token not in self._numbers]
        kept = {word: known for word, known in self.lexicon.items() if word not in other.lexicon}
        return Vocabulary(self.kind, self.tokens + new, other.lexicon | kept)

    def encode(self, text: str) -> np.ndarray:
        """A transcript's labels."""
        return np.array([self._numbers[token] for token in self._split(text)], np.int32)

    def spellings(self, word: str, pronunciations: Sequence[list[str]] = ()) -> list[list[int]]:
        """The ways to write a word in labels; none if the model lacks a token for each of them."""
        if self.kind == "phones":
            ways = [_marked(each) for each in pronunciations or self.lexicon.get(word, [])]
        else:
            ways = [self._split(word)]
        numbers = self._numbers
        return [[numbers[t] for t in way] for way in ways if all(t in numbers for t in way)]

    def spans(self, path: np.ndarray) -> list[Span]:
        """The words of a label for each frame: repeats are merged, then blanks dropped.

        Phones that spell no word become the word with the most similar pronunciation.
        """
        changes = np.flatnonzero(np.diff(path, prepend=BLANK, append=BLANK)).tolist()
        words: list[list[Span]] = [[]]
        for start, stop in itertools.pairwise(changes):
            if path[start] == BLANK:
                continue
            token = self.tokens[path[start] - 1]
            if token != " ":
                words[-1].append(Span(token, start, stop))
            if self._ends_word(token):
                words.append([])
        return [self._joined(tokens) for tokens in words if tokens]

    def decode(self, path: np.ndarray) -> str:
        """The same as text."""
        return text_of(self.spans(path))

    def best_spans(self, scores: np.ndarray) -> list[Span]:
        """Greedy decoding of scores of shape (frames, outputs)."""
        return self.spans(scores.argmax(axis=1))

    def best_path(self, scores: np.ndarray) -> str:
        """The same as text."""
        return text_of(self.best_spans(scores))

    def _ends_word(self, token: str) -> bool:
        if self.kind == "phones":
            return token.endswith(WORD_END)
        return self.kind == "words" or token == " "

    def _joined(self, tokens: list[Span]) -> Span:
        if self.kind == "phones":
            word = self._nearest_word(tuple(each.word.removesuffix(WORD_END) for each in tokens))
        else:
            word = "".join(each.word for each in tokens)
        return Span(word, tokens[0].start, tokens[-1].stop)

    def _split(self, text: str) -> list[str]:
        if self.kind == "phones":
            return [token for word in text.split() for token in _marked(self.lexicon[word][0])]
        return text.split() if self.kind == "words" else list(" ".join(text.split()))

    @functools.cached_property
    def _words(self) -> dict[tuple[str, ...], str]:
        words: dict[tuple[str, ...], str] = {}
        for word, known in self.lexicon.items():
            for phones in known:
                words.setdefault(tuple(phones), word)
        return words

    def _nearest_word(self, phones: tuple[str, ...]) -> str:
        if phones not in self._words:
            phones = extractOne(phones, list(self._words), scorer=Levenshtein.distance)[0]
        return self._words[phones]


def frames_needed(labels: np.ndarray) -> int:
    """The fewest frames that CTC can align with the labels: a blank parts equal neighbours."""
    return len(labels) + int(np.count_nonzero(labels[1:] == labels[:-1]))


def _marked(phones: list[str]) -> list[str]:
    return [*phones[:-1], phones[-1] + WORD_END]
