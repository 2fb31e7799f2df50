"""What the corpora that come through ``batching.read_corpus`` have in common."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

import batching

from ...corpora.audio import Audio
from .source import Utterances


def required(corpus: Path | None, what: str) -> Path:
    """The value of ``--corpus``, which has to be the path of ``what``."""
    if corpus is None:
        raise ValueError(f"this recipe needs --corpus, the path of {what}")
    return corpus


def check_counts(
    root: Path, counts: Mapping[str, int], known: Mapping[str, int], strict: bool
) -> None:
    """Compare each split's size with the ``known`` one. A difference is an error if ``strict``."""
    wrong = [
        f"{k} has {n:,} utterances, not {known[k]:,}" for k, n in counts.items() if n != known[k]
    ]
    if wrong:
        message = f"{root} differs from the distribution: {'; '.join(wrong)}"
        if strict:
            raise ValueError(f"{message}. To go on with it, add --set data.check_counts=false")
        print(f"prepare: {message}")


def utterances_of(
    corpus: batching.Corpus, path: Path, groups: list[str] | None = None
) -> Utterances:
    """The corpus read from ``path``, which must have audio and transcripts."""
    if corpus.texts is None or not corpus.has_audio:
        raise ValueError(f"{path} has no {'transcripts' if corpus.has_audio else 'audio'}")
    if None in corpus.texts:
        raise ValueError(f"{path}: {corpus.ids[corpus.texts.index(None)]!r} has no transcript")
    seconds = float(corpus.lengths.sum()) if corpus.unit == "seconds" else None
    audio = [corpus.locate_audio(index) or Audio(key) for index, key in enumerate(corpus.ids)]
    ids, texts = list(corpus.ids), list(map(str, corpus.texts))
    return Utterances(
        ids, texts, seconds, corpus.load_audio, groups or [], audio=audio, has_own_audio=True
    )


def hold_out_speakers(
    corpus: batching.Corpus, count: int, path: Path
) -> tuple[batching.Corpus, batching.Corpus]:
    """A training set without ``count`` of its speakers, and those speakers as a dev set."""
    speakers = sorted(set(corpus.labels["speaker"]))
    if not 0 < count < len(speakers):
        raise ValueError(
            f"data.dev_speakers must be from 1 to {len(speakers) - 1}, as {path} has "
            f"{len(speakers)} training speakers; got {count}"
        )
    # AN4's names start with f or m, so even spacing keeps the shares of women and men.
    places = (2 * np.arange(count) + 1) * len(speakers) // (2 * count)
    held = np.isin(corpus.labels["speaker"], [speakers[place] for place in places])
    return corpus.select(~held), corpus.select(held)
