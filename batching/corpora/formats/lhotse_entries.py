"""The entries of Lhotse's manifests, and the items that they make.

The fields are declared because msgspec then checks them and skips all others, which takes a third
of the time of building dicts.
"""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from ..errors import BadRow
from ..numbers import to_length
from ..part import Item


class _Source(Struct, gc=False):
    type: str
    channels: tuple[int, ...]
    source: Any


class _Transform(Struct, gc=False):
    name: str
    kwargs: dict[str, Any]


class _Said(Struct, gc=False):
    start: float = 0.0
    text: str | None = None
    speaker: Any = None


class _Sound(Struct, gc=False):
    sources: tuple[_Source, ...]
    transforms: tuple[_Transform, ...] | None = None

    def audio(self, start: float, duration: float | None, channel: Any) -> tuple[Any, ...]:
        """The channel that is named, or all of one file. Of several files, the first."""
        first = channel[0] if type(channel) is list else channel
        for source in self.sources:
            if first in source.channels:
                index: int | None = source.channels.index(first)
                break
        else:
            source, index = self.sources[0], 0
        if len(source.channels) > 1 and channel in (None, list(source.channels)):
            index = None
        kind, speed = source.type, 1.0
        for transform in self.transforms or ():
            if transform.name == "Speed":
                speed *= to_length(transform.kwargs["factor"]) or 1
            elif transform.name != "Resample":
                kind = transform.name
        if kind == "file" and speed == 1:
            return source.source, start, duration, index
        if kind not in ("file", "command"):
            return _unavailable(f"only Lhotse loads a recording with {kind!r}")
        return source.source, start, duration, index, kind, (), speed


class Recording(_Sound, kw_only=True, gc=False):
    """A whole recording."""

    id: str | int
    duration: float

    def item(self) -> Item:
        """It has no text."""
        return self.id, self.duration, None, self.audio(0.0, None, None), None


class Supervision(_Said, kw_only=True, gc=False):
    """A part of a recording, with what was said."""

    id: str | int
    recording_id: str | int
    start: float
    duration: float
    channel: int | list[int] = 0

    def item(self, recordings: dict[str, Recording]) -> Item:
        """It has audio if its recording is known."""
        recording = recordings.get(str(self.recording_id))
        audio = recording.audio(self.start, self.duration, self.channel) if recording else None
        return self.id, self.duration, self.text, audio, _labels(self.speaker)


class _Track(Struct, gc=False):
    cut: Cut
    offset: float = 0.0
    mute: bool | None = None


class Cut(Struct, gc=False):
    """Any kind of cut. A mixed one has tracks and no duration."""

    id: str | int = ""
    start: float = 0.0
    duration: float | None = None
    channel: int | list[int] | None = None
    supervisions: tuple[_Said, ...] | None = None
    recording: _Sound | None = None
    tracks: tuple[_Track, ...] | None = None

    def item(self) -> Item:
        """Its texts are joined in the order of time."""
        if self.tracks or self.duration is None:
            audio = _unavailable("only Lhotse mixes the tracks of a mixed cut")
            return self.id, self._length(), self._text(), audio, None
        sound = self.recording
        place = None if sound is None else sound.audio(self.start, self.duration, self.channel)
        speaker = self.supervisions[0].speaker if self.supervisions else None
        return self.id, self.duration, self._text(), place, _labels(speaker)

    def _heard(self) -> list[_Track]:
        tracks = sorted(self.tracks or (), key=lambda track: track.offset)
        return [track for track in tracks if not track.mute] or tracks

    def _length(self) -> float:
        if self.tracks:
            return round(max(to_length(t.offset) + t.cut._length() for t in self._heard()), 8)
        if self.duration is None:
            raise BadRow("a cut with neither a duration nor tracks")
        return to_length(self.duration)

    def _text(self) -> str | None:
        said = self.supervisions or ()
        if len(said) == 1:
            return said[0].text
        texts = [one.text for one in sorted(said, key=lambda one: one.start)]
        return " ".join(filter(None, texts + [t.cut._text() for t in self._heard()])) or None


def _labels(speaker: Any) -> dict[str, str] | None:
    return None if speaker is None else {"speaker": str(speaker)}


def _unavailable(reason: str) -> tuple[Any, ...]:
    return reason, 0.0, None, None, "unavailable"
