"""Scoring a finished run on another version of its dev and test audio."""

from __future__ import annotations

import functools
import hashlib
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

from ...corpora.columns import is_audio_name
from ..corpora import chime4
from ..files import file_digest, write_table
from ..models.own import NetworkClass
from ..models.trained import model_file
from ..recognition import Recognition, Recording
from .extents import Extent, read_extents
from .score import Recognised, is_chime4, normaliser, read_hypotheses, read_results, write_scores
from .stage import Stage


class Rescoring:
    """The run's own references, heard in other audio. The corpus itself is not needed.

    Args:
        run: A finished run's output folder.
        recognition: Its model and search.
        names: The sets to score; by default, all that the run scored.
    """

    def __init__(self, run: Path, recognition: Recognition, names: Sequence[str] = ()) -> None:
        self._run, self._recognition = run, recognition
        self._settings = read_results(run)["settings"]
        self._extents = {
            (name, self._file_id(key)): extent
            for name, each in read_extents(run).items()
            for key, extent in each.items()
        }
        scored = read_hypotheses(run)
        if unknown := [name for name in names if name not in scored]:
            raise ValueError(f"{run} has no set {unknown[0]!r}; --sets takes {','.join(scored)}")
        self._references = {
            name: self._references_of(each)
            for name, each in scored.items()
            if name in names or not names
        }

    def transcripts(self) -> list[str]:
        """What was said in all the sets."""
        return [text for each in self._references.values() for text in each.values()]

    def score(self, audio: Path, output: Path, say: Callable[[str], None]) -> Path:
        """Score a folder of audio, unless that is done; returns the folder with the results.

        That is named after the files' content, since enhancement is often redone in place.
        """
        files = self._files(audio)
        listing = [
            (name, key, str(path), file_digest(path))
            for name, paths in files.items()
            for key, path in paths.items()
        ]
        read = {
            "folder": str(audio.resolve()),
            "files": len(listing),
            "digest": _digest([digest for *_, digest in listing]),
        }
        settings = {
            "audio": read,
            "references": _digest(self._references),
            "model": file_digest(model_file(self._run)),
            "window": self._recognition.window,
            **self._search_settings(),
        }
        if network := self._recognition.network:
            settings["network"] = NetworkClass.parse(network).identity()
        stage = Stage(output, re.sub(r"[^\w.]+", "_", audio.resolve().name), settings)

        def work(folder: Path) -> None:
            sets = {name: self._recognise(name, paths) for name, paths in files.items()}
            write_table(folder / "audio.tsv", [("set", "id", "path", "sha256"), *listing])
            search = self._recognition.options.summary()
            named = read | {"folder": audio.resolve().name}
            details = {"audio": named, "search": search, "settings": self._settings}
            write_scores(folder, sets, details, say)

        stage.run(work, say)
        return stage.folder

    def _file_id(self, key: str) -> str:
        """Enhancement makes one file of all the channels of an utterance."""
        return chime4.without_channel(key) if is_chime4(self._settings) else key

    def _references_of(self, scored: Recognised) -> dict[str, str]:
        return dict(zip(map(self._file_id, scored.ids), scored.references, strict=True))

    def _extent(self, name: str, key: str) -> Extent:
        if (name, key) in self._extents:
            return self._extents[name, key]
        # Without extents, an id that is a path at least tells its file from one of another split.
        own = PurePath(key).parent.name
        others = {"train", "dev", "test"} - {own} if own else ()
        return Extent(namesake_folders=tuple(others))

    def _search_settings(self) -> dict[str, Any]:
        options = self._recognition.options
        files = {"lm": options.lm, "lexicon": options.lexicon}
        digests = {key: path and file_digest(Path(path)) for key, path in files.items()}
        return options.summary() | digests

    def _files(self, audio: Path) -> dict[str, dict[str, Path]]:
        """Each set's files, by id. All must be there."""
        if not audio.is_dir():
            raise ValueError(f"{audio} is not a folder")
        locate = (
            chime4.enhanced_file
            if is_chime4(self._settings)
            else _ByName(audio.resolve(), self._extent)
        )
        files = {
            name: {key: audio.resolve() / locate(name, key) for key in references}
            for name, references in self._references.items()
        }
        paths = [path for each in files.values() for path in each.values()]
        if missing := [path for path in paths if not path.is_file()]:
            whole = [name for name, each in files.items() if all(map(Path.is_file, each.values()))]
            advice = f"; --sets {','.join(whole)} scores those that are whole" if whole else ""
            raise ValueError(
                f"{audio} lacks {len(missing):,} of the {len(paths):,} files, "
                f"first {missing[0].relative_to(audio.resolve())}{advice}"
            )
        if len(set(paths)) < len(paths):
            twice = next(path for path in paths if paths.count(path) > 1)
            raise ValueError(f"{twice} has the name of several utterances")
        return files

    def _recognise(self, name: str, paths: dict[str, Path]) -> Recognised:
        recordings = list(map(Recording.of_file, paths.values()))
        for key, recording in zip(paths, recordings, strict=True):
            extent = self._extent(name, key)
            if not extent.fits(recording.seconds):
                known = "" if extent.seconds is None else f", but {key} has {extent.seconds:.2f} s"
                raise ValueError(
                    f"{recording.name} has {recording.seconds:.2f} s of audio{known}: each file "
                    "must hold its whole utterance and no more"
                )
        found = self._recognition.recognise(recordings)
        ids, references = list(paths), list(self._references[name].values())
        groups = list(map(chime4.environment_of, ids)) if is_chime4(self._settings) else []
        recognised = Recognised(ids, references, [each.text for each in found], groups)
        return recognised.normalised(normaliser(self._settings))


class _ByName:
    """Finds the audio file, at any depth of a folder, that is named after an utterance's id."""

    def __init__(self, folder: Path, extent: Callable[[str, str], Extent]) -> None:
        self._folder, self._extent = folder, extent

    def __call__(self, name: str, key: str) -> PurePath:
        wanted = PurePath(key).with_suffix("") if is_audio_name(key) else PurePath(key)
        others = self._extent(name, key).namesake_folders
        namesakes = self._by_stem.get(wanted.name, [])
        found = [path for path in namesakes if (self._folder / path).parent.name not in others]
        if len(found) > 1:
            # An id that is a path tells files of one name apart by their folders.
            shared = [_shared_end(path.with_suffix(""), wanted) for path in found]
            found = [path for path, n in zip(found, shared, strict=True) if n == max(shared)]
        if len(found) > 1:
            raise ValueError(f"{self._folder} has both {found[0]} and {found[1]} for {key}")
        if found:
            return found[0]
        if namesakes:
            raise ValueError(f"{self._folder} lacks {key}: {namesakes[0]} is another utterance")
        return PurePath(f"{wanted.name}.wav")

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[PurePath]]:
        files = defaultdict(list)
        seen = set()
        for folder, children, names in os.walk(self._folder, followlinks=True):
            if os.path.realpath(folder) in seen:  # links may form a loop
                children.clear()
                continue
            seen.add(os.path.realpath(folder))
            children.sort()
            for name in sorted(filter(is_audio_name, names)):
                path = PurePath(folder, name).relative_to(self._folder)
                files[path.stem].append(path)
        return files


def _shared_end(first: PurePath, second: PurePath) -> int:
    """How many names two paths have in common at their ends."""
    same = map(operator.eq, reversed(first.parts), reversed(second.parts))
    return sum(itertools.takewhile(bool, same))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
