"""What decides a run's result (``Config``), and what decides only its speed (``Runtime``)."""

from __future__ import annotations

import dataclasses
import math
import typing
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recipes.data.source import Source


@dataclass(frozen=True)
class Features:
    """Log-mel features, with each utterance's mean taken out of each band."""

    sample_rate: int = 16000
    mels: int = 80
    window: float = 0.025
    hop: float = 0.010

    def __post_init__(self) -> None:
        _require_positive("features", self, "sample_rate", "mels", "window", "hop")
        if min(self.window, self.hop) * self.sample_rate < 1:
            raise ValueError("features.window and features.hop must span at least one sample")


@dataclass(frozen=True)
class Model:
    """A BLSTM with a CTC output, which reads ``stack`` feature frames at each step."""

    layers: int = 4
    hidden: int = 320
    stack: int = 3
    dropout: float = 0.2
    tokens: str = "characters"

    def __post_init__(self) -> None:
        _require_positive("model", self, "layers", "hidden", "stack")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"model.dropout must be at least 0 and below 1, got {self.dropout}")
        if self.tokens not in ("characters", "words"):
            raise ValueError(f"model.tokens must be characters or words, got {self.tokens!r}")


@dataclass(frozen=True)
class Augment:
    """SpecAugment: masked spans of mel bands and of time, each up to the width given."""

    band_masks: int = 2
    band_width: int = 15
    time_masks_per_second: float = 0.5
    time_width: float = 0.3


@dataclass(frozen=True)
class Training:
    """Batches and optimisation. ``budget`` is in padded seconds, ``warmup`` a share of the run."""

    framework: str = "torch"
    strategy: str = "alternated"
    batch_size: int | None = None
    budget: float | None = None
    epochs: int = 30
    learning_rate: float = 1e-3
    warmup: float = 0.05
    clip: float = 5.0
    seed: int = 0

    def __post_init__(self) -> None:
        _require_positive("training", self, "epochs", "learning_rate", "clip")
        if self.warmup >= 1:
            raise ValueError(f"training.warmup must be below 1, got {self.warmup}")


@dataclass(frozen=True)
class Config:
    """A recipe."""

    data: Source
    features: Features = field(default_factory=Features)
    model: Model = field(default_factory=Model)
    augment: Augment = field(default_factory=Augment)
    training: Training = field(default_factory=Training)

    def updated(self, assignments: Iterable[str]) -> Config:
        """A copy with changes such as ``model.layers=3``."""
        changes: dict[str, dict[str, Any]] = {}
        known = self.settings()
        for assignment in assignments:
            key, equals, text = assignment.partition("=")
            if key not in known or not equals:
                raise ValueError(
                    f"cannot set {assignment!r}: give KEY=VALUE for {', '.join(known)}"
                )
            section, name = key.split(".")
            hint = typing.get_type_hints(type(getattr(self, section)))[name]
            changes.setdefault(section, {})[name] = _parse(key, text, hint)
        sections = {
            section: dataclasses.replace(getattr(self, section), **values)
            for section, values in changes.items()
        }
        return dataclasses.replace(self, **sections)

    def settings(self, *sections: str) -> dict[str, Any]:
        """The values of some sections, or of all, under keys such as ``model.layers``."""
        return {
            f"{section}.{name}": value
            for section, values in dataclasses.asdict(self).items()
            if section in sections or not sections
            for name, value in values.items()
        }


@dataclass(frozen=True)
class Runtime:
    """How a run uses the machine. Changing these redoes no stage."""

    jobs: int = 1
    workers: int = 0
    resident: bool = False
    cache: Path | None = None
    cache_bytes: int = 10**10
    checkpoint_seconds: float = 300


def _require_positive(section: str, values: object, *names: str) -> None:
    for name in names:
        if getattr(values, name) <= 0:
            raise ValueError(f"{section}.{name} must be above 0, got {getattr(values, name)}")


def _parse(key: str, text: str, hint: Any) -> Any:
    kind, *others = typing.get_args(hint) or [hint]
    if others and text.lower() == "none":
        return None
    if kind is str:
        return text
    if kind is bool:
        if text.lower() not in ("true", "false"):
            raise ValueError(f"{key} must be true or false, got {text!r}")
        return text.lower() == "true"
    try:
        value = kind(text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number"
        raise ValueError(f"{key} must be {wanted}, got {text!r}") from None
    if not math.isfinite(value) or (value < 0 and not key.endswith("_snr")):
        raise ValueError(f"{key} cannot be {text}")
    return value
