"""Recognised words, with the frames that they span."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """A word, from the first frame of its first token to the frame after its last token."""

    word: str
    start: int
    stop: int


def text_of(spans: Iterable[Span]) -> str:
    """The words, with a space between them."""
    return " ".join(span.word for span in spans)
