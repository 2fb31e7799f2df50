"""LibriSpeech: audiobooks."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import batching

from ..config import require_choice
from .on_disk import check_counts, required, utterances_of
from .source import Utterances

LIBRISPEECH_COUNTS = {
    "train-clean-100": 28539,
    "train-clean-360": 104014,
    "train-other-500": 148688,
    "dev-clean": 2703,
    "dev-other": 2864,
    "test-clean": 2620,
    "test-other": 2939,
}


@dataclass(frozen=True)
class LibriSpeech:
    """Each option lists splits, with commas. Dev and test splits are scored one by one."""

    train: str = "train-clean-100"
    dev: str = "dev-clean"
    test: str = "test-clean"
    check_counts: bool = True

    def __post_init__(self) -> None:
        for role in ("train", "dev", "test"):
            known = [split for split in LIBRISPEECH_COUNTS if split.startswith(role)]
            for split in getattr(self, role).split(","):
                require_choice(f"data.{role}", split, known)

    def paths(self, corpus: Path | None) -> list[Path]:
        """The folders of the splits in use."""
        root = splits_folder(corpus)
        splits = dict.fromkeys(f"{self.train},{self.dev},{self.test}".split(","))
        return [root / split for split in splits]

    def training_options(self) -> LibriSpeech:
        """Without the test splits."""
        return replace(self, test="test-clean")

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The set ``train``, and one for each other split."""
        paths = self.paths(corpus)
        root, training = paths[0].parent, [p for p in paths if p.name.startswith("train")]
        sets = {"train": batching.read_corpus(*training)}
        sets |= {path.name: batching.read_corpus(path) for path in paths if path not in training}
        counts = Counter(split for each in sets.values() for split in each.labels["split"])
        check_counts(root, counts, LIBRISPEECH_COUNTS, self.check_counts)
        return {name: utterances_of(each, root) for name, each in sets.items()}


def splits_folder(corpus: Path | None) -> Path:
    """The folder ``LibriSpeech`` that the archives unpack to, given it or the one above it."""
    root = required(corpus, "the folder that holds LibriSpeech's splits")
    return root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root
