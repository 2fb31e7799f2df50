"""CHiME-4: read speech in four noisy places, recorded and simulated."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import batching

from .on_disk import check_counts, required, utterances_of
from .source import Utterances

CHIME4_COUNTS = {
    "tr05_real": 1600,
    "tr05_simu": 7138,
    "dt05_real": 1640,
    "dt05_simu": 1640,
    "et05_real": 1320,
    "et05_simu": 1320,
}


@dataclass(frozen=True)
class Chime4:
    """Trains on real and simulated speech; scores dev and test, each kind by environment.

    Channels are numbers such as ``1,3,5``, or ``all``; ``1ch`` is the 1-channel track.
    """

    train_channels: str = "all"
    test_channels: str = "1ch"
    check_counts: bool = True

    def paths(self, corpus: Path | None) -> list[Path]:
        """The distribution's folder."""
        return [required(corpus, "the CHiME-4 distribution")]

    def read(self, corpus: Path | None) -> dict[str, Utterances]:
        """The sets ``train``, ``dev_real``, ``dev_simu``, ``test_real`` and ``test_simu``."""
        (root,) = self.paths(corpus)
        training = ["tr05_real", "tr05_simu"]
        sets = {"train": batching.read_corpus(root, split=training, channels=self.train_channels)}
        for role, stage in (("dev", "dt05"), ("test", "et05")):
            for kind in ("real", "simu"):
                sets[f"{role}_{kind}"] = batching.read_corpus(
                    root, split=f"{stage}_{kind}", channels=self.test_channels
                )
        counts: Counter[str] = Counter()
        for each in sets.values():
            channels = len(set(each.labels["channel"])) if ".CH" in each.ids[0] else 1
            counts.update({k: n // channels for k, n in Counter(each.labels["split"]).items()})
        check_counts(root, counts, CHIME4_COUNTS, self.check_counts)
        return {
            name: _without_noise_marks(utterances_of(each, root, each.labels["environment"]))
            for name, each in sets.items()
        }


def _without_noise_marks(utterances: Utterances) -> Utterances:
    texts = [" ".join(text.replace("<NOISE>", " ").split()) for text in utterances.texts]
    return replace(utterances, texts=texts)
