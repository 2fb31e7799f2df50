"""Finds the stages that the recipes of releases up to d3513e8 stored.

A stage's folder is named after its settings. Those releases described a corpus by a signature of
its folders that ignored the audio's content, and eb63501 and 0cf565e named a model after its test
sets too. Their samplers spread the lengths only on request.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

Settings = dict[str, Any]
_AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".wv1", ".wv2")
_LATER_TRAINING_SETTINGS = ("version", "training.min_steps")


class ReleasedStages:
    """The stages that a release stored for a config's corpus, in the data and output folders."""

    def __init__(self, config: Any, corpus: Path | None, root: Path, output: Path) -> None:
        self._config, self._corpus = config, corpus
        self._root, self._output = root, output
        self._signatures: dict[tuple[Path, ...], str] = {}

    def source(self) -> Any:
        """The config's source, set to split the corpus as the releases did."""
        data = self._config.data
        return replace(data, random_split=True) if hasattr(data, "random_split") else data

    def whole_settings(self, audio_changed: float) -> Settings | None:
        """The name of all sets, if a stage has it and is newer than their audio."""
        name = self._whole(self._config.data)
        times = [time for time, each in self.markers if name.items() <= each.items()]
        return name if times and min(times) >= audio_changed else None

    def training_settings(self, audio_changed: float) -> Settings | None:
        """The same for the sets that training reads."""
        if self.markers and min(time for time, _ in self.markers) >= audio_changed:
            return self._training(self._config.data)
        return None

    def trained_models(self, settings: Mapping[str, Any], output: Path) -> Iterator[Settings]:
        """The settings of the finished models that differ from ``settings`` in their test sets."""
        for path in sorted(output.glob("train-*/done.json")):
            stored = _settings_in(path)
            if _without_corpus(stored) == _without_corpus(settings) and self._trains_as(stored):
                yield stored

    @cached_property
    def markers(self) -> list[tuple[float, Settings]]:
        """The time and the settings of each released stage that had this training data."""
        paths = [*self._root.glob("*/done.json"), *self._output.glob("train-*/done.json")]
        paths += self._output.glob("*/train-*/done.json")  # a study's
        found = [(path.stat().st_mtime, _settings_in(path)) for path in paths]
        return [(time, settings) for time, settings in found if self._trains_as(settings)]

    def _trains_as(self, settings: Settings) -> bool:
        data = self._config.data
        if "corpus" not in settings or settings["data"] != type(data).__name__:
            return False
        if settings.get("augment.speeds") != self._speeds.get("augment.speeds"):
            return False
        if self._training(data).items() <= settings.items():
            return True
        options = {name: settings.get(f"data.{name}", now) for name, now in asdict(data).items()}
        earlier = replace(data, **options)
        if not all(path.exists() for path in earlier.paths(self._corpus)):
            return False
        unchanged = self._whole(earlier).items() <= settings.items()
        return unchanged and self._training(earlier) == self._training(data)

    def _whole(self, data: Any, paths: Sequence[Path] | None = None) -> Settings:
        files = tuple(data.paths(self._corpus) if paths is None else paths)
        if files not in self._signatures:
            self._signatures[files] = _signature(files, skip=(self._root, self._output))
        settings = {"corpus": self._signatures[files], "data": type(data).__name__}
        return settings | replace(self._config, data=data).identity("data") | self._speeds

    def _training(self, data: Any) -> Settings:
        paths = data.paths(self._corpus)
        if hasattr(data, "training_options"):
            paths, data = _training_paths(data, paths), data.training_options()
        settings = self._whole(data, paths)
        settings.pop("data.check_counts", None)
        return settings

    @property
    def _speeds(self) -> Settings:
        augment = self._config.augment
        return {} if augment.speed_factors == [1] else {"augment.speeds": augment.speeds}


def released_training_settings(settings: Mapping[str, Any]) -> list[Settings]:
    """The names that a release may have given to a model with these settings."""
    kept = {key: value for key, value in settings.items() if key not in _LATER_TRAINING_SETTINGS}
    unstated = re.sub(r"spread=false,|[:,]spread=false", "", kept["training.strategy"])
    return [kept, kept | {"training.strategy": unstated}]


def upgraded_results(results: Settings) -> Settings:
    """The first release decoded greedily, and had no keys for that."""
    return {"greedy_wer": results["wer"], "greedy_dev_wer": results["dev_wer"], **results}


def _training_paths(data: Any, paths: list[Path]) -> list[Path]:
    kind = type(data).__name__
    if kind == "Custom" and data.test:
        return paths[:-1]
    if kind in ("LibriSpeech", "LibriSpeechMini"):
        return [path for path in paths if not path.name.startswith("test")]
    if kind == "Chime4":
        folders = (paths[0] / name for name in ("data", "CHiME4/data", "CHiME3/data"))
        top = next((each for each in folders if (each / "annotations").is_dir()), paths[0])
        names = ["annotations", "transcriptions", "WSJ0"]
        names += ["audio/16kHz/isolated", "audio/16kHz/isolated_1ch_track"]
        return [top / name for name in names if (top / name).exists()] or paths
    return paths


def _settings_in(marker: Path) -> Settings:
    try:
        return dict(json.loads(marker.read_bytes())["settings"])
    except (ValueError, KeyError, TypeError):  # a file of the user's
        return {}


def _without_corpus(settings: Mapping[str, Any]) -> Settings:
    return {key: value for key, value in settings.items() if not key.startswith(("corpus", "data"))}


def _signature(paths: Sequence[Path], skip: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        for file in _files(path.resolve(), {str(each.resolve()) for each in skip}):
            digest.update(os.fsencode(file))
            if not file.lower().endswith(_AUDIO_SUFFIXES) and os.path.exists(file):
                status = os.stat(file)
                digest.update(f"{status.st_size} {status.st_mtime_ns}".encode())
    return digest.hexdigest()[:16]


def _files(path: Path, skip: set[str]) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, children, names in os.walk(path, followlinks=True):
        skip.add(os.path.realpath(folder))  # links may form a loop
        children[:] = sorted(
            child
            for child in children
            if not child.startswith(".") and os.path.realpath(f"{folder}/{child}") not in skip
        )
        yield from (os.path.join(folder, name) for name in sorted(names))
