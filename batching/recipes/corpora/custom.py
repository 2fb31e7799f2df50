"""The user's own corpus, in any format that ``batching.read_corpus`` reads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import batching

from .on_disk import required, utterances_of
from .source import Utterances


@dataclass(frozen=True)
class Custom:
    """Any corpus with audio and text. ``dev`` and ``test`` are further sources.

    For each that is not given, the share ``held_out`` of the corpus is drawn at random.
    The remaining options are those of ``batching.read_corpus``.
    """

    dev: str | None = None
    test: str | None = None
    held_out: float = 0.05
    format: str | None = None
    audio_root: str | None = None
    audio_column: str | None = None
    text_column: str | None = None
    allow_commands: bool = False
    skip_bad: bool = False
    max_length: float | None = None

    def __post_init__(self) -> None:
        if self.dev and self.test and self.held_out != Custom.held_out:
            raise ValueError("data.held_out has no effect, since data.dev and data.test are given")

    def paths(self, corpus: Path | None) -> list[Path]:
        """The sources."""
        others = [Path(path) for path in (self.dev, self.test) if path]
        return [required(corpus, "a corpus with audio and text"), *others]

    def training_part(self, corpus: Path | None) -> tuple[Custom, list[Path]]:
        """Without the test set's source. Whether there is one decides how much is held out."""
        paths = self.paths(corpus)
        if self.test:
            return replace(self, test="elsewhere"), paths[:-1]
        return self, paths

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev`` and ``test``."""
        root = self.paths(corpus)[0]
        whole = self._read(root, self.max_length)
        order = np.random.RandomState(0).permutation(len(whole))
        sets = {}
        for name, path in (("dev", self.dev), ("test", self.test)):
            if path:
                sets[name] = utterances_of(self._read(Path(path)), Path(path))
            else:
                held, order = np.split(order, [max(1, round(self.held_out * len(whole)))])
                if not len(order):
                    raise ValueError(f"{root}: no utterance is left after holding out {name}")
                sets[name] = utterances_of(whole.select(np.sort(held)), root)
        return {"train": utterances_of(whole.select(np.sort(order)), root), **sets}

    def _read(self, path: Path, max_length: float | None = None) -> batching.Corpus:
        names = [
            "format",
            "audio_root",
            "audio_column",
            "text_column",
            "allow_commands",
            "skip_bad",
        ]
        options = {name: getattr(self, name) for name in names}
        corpus = batching.read_corpus(path, max_length=max_length, **options)
        print(corpus.describe())
        return _with_sound_audio(corpus) if self.skip_bad and corpus.has_audio else corpus


def _with_sound_audio(corpus: batching.Corpus) -> batching.Corpus:
    """Without the audio that cannot be decoded. A file that is cut short has a good header."""
    failures = {}
    for index in range(len(corpus)):
        try:
            corpus.load_audio(index)
        except ValueError as error:
            failures[index] = error
    if failures:
        print(f"  skipped {len(failures):,} with bad audio, first {failures[min(failures)]}")
    return corpus.select([index for index in range(len(corpus)) if index not in failures])
