"""Recognised words in NIST's CTM format, as sclite reads it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote

import soundfile

from ..corpora.columns import is_audio_name
from ..recipes.recognition import Transcript
from .utterances import Utterance


def check_names(utterances: Iterable[Utterance]) -> None:
    """Refuse two recordings that would have one name."""
    paths: dict[tuple[str, int], str] = {}
    for each in utterances:
        name, channel = _waveform(each)
        if paths.setdefault((name, channel), each.audio.path) != each.audio.path:
            raise ValueError(
                f"{paths[name, channel]} and {each.audio.path} would both be {name} in the CTM: "
                "transcribe them apart, or give them ids in a manifest"
            )


def ctm_text(heard: Iterable[tuple[Utterance, Transcript]]) -> str:
    """A line a word, sorted: the recording, its channel, the start, the duration and the word."""
    rows = []
    for utterance, transcript in heard:
        waveform, offset = _waveform(utterance), _offset(utterance)
        rows += [(*waveform, offset + word.start, word) for word in transcript.words]
    return "".join(
        f"{name} {channel} {start:.3f} {word.end - word.start:.3f} {word.text}\n"
        for name, channel, start, word in sorted(rows)
    )


def _waveform(utterance: Utterance) -> tuple[str, int]:
    """The recording's name, without a folder, a suffix or a space, and its channel from 1."""
    name = utterance.recording_id or utterance.recording.name
    path = PurePath(name)
    is_file = is_audio_name(name) or name == utterance.audio.path
    name = re.sub(r"\s", lambda space: quote(space[0]), path.stem if is_file else path.name)
    return name, (utterance.audio.channel or 0) + 1


def _offset(utterance: Utterance) -> float:
    """The seconds from the recording's start to the utterance's."""
    audio = utterance.audio
    if audio.kind == "samples":
        return audio.start / soundfile.info(audio.path).samplerate
    return audio.start
