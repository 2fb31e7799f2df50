"""What a run notes of its dev and test audio, so that other audio cannot pass for it."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..files import read_json, write_json
from .prepare import Preparation

EXTENTS_FILE = "utterances.json"
# Enhancement may trim or pad an utterance a little.
_SLACK_SECONDS, _SLACK_SHARE = 0.05, 0.15


class Extent(NamedTuple):
    """An utterance's length, and the folders in which a file of its name is another utterance.

    The defaults stand for a run that noted neither.
    """

    seconds: float | None = None
    namesake_folders: tuple[str, ...] = ()

    def fits(self, seconds: float) -> bool:
        """Whether audio of this length can be a version of the utterance."""
        if self.seconds is None:
            return seconds > 0
        return abs(seconds - self.seconds) <= _SLACK_SECONDS + _SLACK_SHARE * self.seconds


def write_extents(folder: Path, preparation: Preparation) -> None:
    """Note the extent of each scored utterance."""
    folders_by_stem = defaultdict(set)
    for each in preparation.sets.values():
        for path in (Path(audio.path) for audio in each.audio):
            folders_by_stem[path.stem].add(path.parent.name)

    options, sets = preparation.config.features, {}
    for name, scored in preparation.load_scored().items():
        read = preparation.sets[name]
        last_starts = (scored.store.frames - 1) * options.frame_seconds
        seconds = (last_starts + options.window).round(3).tolist()
        paths = [Path(audio.path) for audio in read.audio] if read.has_own_audio else []
        others = [tuple(sorted(folders_by_stem[p.stem] - {p.parent.name})) for p in paths]
        extents = map(Extent, seconds, others or [()] * len(seconds))
        sets[name] = dict(zip(scored.ids, extents, strict=True))
    write_json(folder / EXTENTS_FILE, {"sets": sets})


def read_extents(run: Path) -> dict[str, dict[str, Extent]]:
    """By set and id. Runs of the releases up to d3513e8 have none."""
    if not (run / EXTENTS_FILE).is_file():
        return {}
    return {
        name: {key: Extent(seconds, tuple(folders)) for key, (seconds, folders) in each.items()}
        for name, each in read_json(run / EXTENTS_FILE)["sets"].items()
    }
