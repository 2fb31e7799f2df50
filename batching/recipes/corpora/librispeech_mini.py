"""Mini LibriSpeech: five hours of audiobooks to train on, and LibriSpeech's own test set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import batching

from .librispeech import LIBRISPEECH_COUNTS, splits_folder
from .on_disk import check_counts, hold_out_speakers, utterances_of
from .source import Utterances

MINI_COUNTS = {"train-clean-5": 1519, "test-clean": LIBRISPEECH_COUNTS["test-clean"]}


@dataclass(frozen=True)
class LibriSpeechMini:
    """Trains on ``train-clean-5`` less ``dev_speakers`` of its speakers; scores ``test-clean``."""

    dev_speakers: int = 3
    check_counts: bool = True

    def paths(self, corpus: Path | None) -> list[Path]:
        """The folders of the two splits."""
        return [splits_folder(corpus) / split for split in MINI_COUNTS]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev`` and ``test``. No speaker is in two of them."""
        root = splits_folder(corpus)
        splits = {path.name: batching.read_corpus(path) for path in self.paths(corpus)}
        counts = {name: len(split) for name, split in splits.items()}
        check_counts(root, counts, MINI_COUNTS, self.check_counts)
        train, dev = hold_out_speakers(splits["train-clean-5"], self.dev_speakers, root)
        parts = {"train": train, "dev": dev, "test": splits["test-clean"]}
        return {name: utterances_of(each, root) for name, each in parts.items()}
