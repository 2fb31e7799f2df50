"""What ``batching transcribe`` is given: audio files, folders of them and manifests."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

import batching

from ..corpora.audio import Audio
from ..corpora.columns import is_audio_name
from ..recipes.corpora import chime4
from ..recipes.recognition import Recording
from ..recipes.stages.score import read_results


class Utterance(NamedTuple):
    """Something to transcribe, and where its audio lies.

    Attributes:
        text: Its transcript, which may be empty; ``None`` if it has none.
        normalise: What its corpus does to a text before scoring.
        recording_id: The name of the longer recording that it is a segment of.
    """

    recording: Recording
    audio: Audio
    text: str | None = None
    normalise: Callable[[str], str] = str
    recording_id: str | None = None


@dataclass(frozen=True)
class Utterances:
    """Reads paths with the ``options`` of ``read_corpus``, for the model in ``run``."""

    run: Path
    options: Mapping[str, Any]
    say: Callable[[str], None]

    def read(self, paths: Sequence[Path]) -> list[Utterance]:
        """The utterances of all the paths, in their order."""
        files = set(filter(is_audio, paths))
        unused = self.options.keys() - {"skip_bad", "channels"}
        if unused and files.issuperset(paths):
            flag = "--" + min(unused).replace("_", "-")
            raise ValueError(f"{flag} is for folders and manifests, and all the inputs are audio")
        readers = (self._of_file if path in files else self._of_corpus for path in paths)
        return [each for read, path in zip(readers, paths, strict=True) for each in read(path)]

    def _of_file(self, path: Path) -> Iterator[Utterance]:
        try:
            yield Utterance(Recording.of_file(path, self.options.get("channels")), Audio(str(path)))
        except ValueError as error:
            if not self.options.get("skip_bad"):
                raise
            self.say(f"skipped {error}")

    def _of_corpus(self, path: Path) -> Iterator[Utterance]:
        given = {"split": "*", **self.options}
        options = dict(given)
        corpus = batching.read_corpus(path, **options)
        if not corpus.has_audio:
            raise ValueError(f"{path} is not audio, and names none")
        is_chime4 = set(corpus.labels.get("split", [""])) <= chime4.CHIME4_COUNTS.keys()
        if is_chime4 and (channels := self._scored_channels(path)):
            options["channels"] = channels
        if corpus.unit != "seconds" or options.get("skip_bad"):  # which finds unreadable audio too
            options["from_audio"] = True
        if options != given:
            corpus = batching.read_corpus(path, **options)
        self.say(corpus.describe())

        normalise = chime4.as_scored if is_chime4 else str
        places = [corpus.locate_audio(n) or Audio(name) for n, name in enumerate(corpus.ids)]
        segmented = {audio.path for audio in places if audio.start}
        recording_ids = corpus.labels.get("recording") or [Path(each.path).stem for each in places]
        for index, (name, audio) in enumerate(zip(corpus.ids, places, strict=True)):
            load_audio = functools.partial(corpus.load_audio, index)
            recording = Recording(name, corpus.lengths[index], load_audio)
            text = corpus.texts[index] if corpus.texts else None
            text = text and normalise(text)
            recording_id = recording_ids[index] if audio.path in segmented else None
            yield Utterance(recording, audio, text, normalise, recording_id)

    def _scored_channels(self, path: Path) -> str | None:
        """Those of CHiME-4 that the run scored, unless the flags or the path choose the audio."""
        in_audio_folder = any(name.startswith("isolated") for name in path.resolve().parts[-2:])
        if in_audio_folder or self.options.keys() & {"channels", "audio_root"}:
            return None
        if not (self.run / "results.json").is_file():
            return None
        return read_results(self.run)["settings"].get("data.test_channels")


def is_audio(path: Path) -> bool:
    """Whether a path is one audio file, by its name or else by its content."""
    if not path.is_file():
        return False
    try:
        return is_audio_name(path.name) or bool(soundfile.info(path))
    except (soundfile.LibsndfileError, TypeError):  # the latter for headerless .raw files
        return False
