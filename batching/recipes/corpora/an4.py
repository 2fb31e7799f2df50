"""AN4: spelled names, numbers and dates, recorded at Carnegie Mellon University."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import batching

from ..decoding.lexicon import Lexicon, read_lexicon
from .on_disk import check_counts, hold_out_speakers, required, utterances_of
from .source import Utterances

AN4_COUNTS = {"train": 948, "test": 130}


@dataclass(frozen=True)
class An4:
    """The corpus has no dev set, so ``dev_speakers`` of its training speakers are held out."""

    dev_speakers: int = 8
    check_counts: bool = True

    def paths(self, corpus: Path | None) -> list[Path]:
        """The distribution's folder."""
        return [required(corpus, "the AN4 folder that holds etc and wav")]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev`` and ``test``. No speaker is in two of them."""
        (root,) = self.paths(corpus)
        train, test = (batching.read_corpus(root, format="sphinx", split=s) for s in AN4_COUNTS)
        check_counts(root, {"train": len(train), "test": len(test)}, AN4_COUNTS, self.check_counts)
        train, dev = hold_out_speakers(train, self.dev_speakers, root)
        parts = {"train": train, "dev": dev, "test": test}
        sets = {name: utterances_of(each, root) for name, each in parts.items()}
        return sets | {"train": replace(sets["train"], lexicon=_lexicon(root, sets["train"]))}


def _lexicon(root: Path, train: Utterances) -> Lexicon:
    """The corpus's dictionary, without the words that only dev and test have."""
    words = {word for text in train.texts for word in text.split()}
    lexicon = {w: known for w, known in read_lexicon(root / "etc/an4.dic").items() if w in words}
    # Training takes a word's first pronunciation, and here A is the letter, not the article.
    lexicon.get("A", []).sort(key=lambda phones: phones != ["EY"])
    return lexicon
