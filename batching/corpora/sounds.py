"""Opening an audio file: with libsndfile, or with FFmpeg (PyAV) where that cannot read it."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from .errors import optional

Content = str | bytes  # a file's path, or the file itself

_UNKNOWN_FRAMES = 1 << 62
_LARGEST_HEADER = 4096  # bytes
_MP3_FRAME = 1152
# Containers only: a playlist would make FFmpeg open the files and addresses that it names.
_CONTAINERS = (
    "mov,matroska,ogg,flac,wav,w64,aiff,caf,au,mp3,aac,ac3,asf,amr,avi,flv,mpegts,nistsphere,wv,ape"
)
_WARM_UP = 1  # seconds that are decoded before a segment, since a frame leans on earlier ones
_LARGEST_PADDING = 0.25  # seconds by which a container's stated length may exceed its audio


class Sound:
    """A file that libsndfile reads."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self.rate: int = file.samplerate
        self.channels: int = file.channels

    def frames(self) -> int:
        """The number of samples in each channel."""
        return self._file.frames

    def read(self, first: int, count: int | None) -> NDArray[np.float32]:
        """Frames by channels; fewer than ``count`` only where the file ends."""
        file = self._file
        first = min(first, file.frames)
        left = file.frames - first
        count = left if count is None else min(count, left)
        (file.seek if file.seekable() else file.read)(first)  # GSM cannot seek
        block = file.read(count, dtype="float32", always_2d=True)
        slack = 2 * _MP3_FRAME if file.format == "MP3" else 0  # encoders count differently
        if len(block) < count - slack:
            raise _cut_short((first + len(block)) / self.rate, file.frames / self.rate)
        return block


class DecodedSound:
    """The first audio stream of a file that FFmpeg decodes. It can be read once."""

    def __init__(self, container: Any) -> None:
        if not container.streams.audio or container.streams.audio[0].codec_context is None:
            raise ValueError("it holds no sound that can be decoded")
        self._container = container
        self._stream = container.streams.audio[0]
        self.rate: int = self._stream.rate
        self.channels: int = self._stream.channels
        # MP4 has an index, which gives the exact length and the place of every frame.
        self._indexed = "mp4" in container.format.name and bool(self._stream.duration)
        self._frames = self._in_frames(self._stream.duration) if self._indexed else None

    def frames(self) -> int:
        """The number of samples in each channel. Without an index, this decodes the file."""
        if self._frames is None:
            self._frames = sum(frame.samples for _, frame in self._decoded(0))
        return self._frames

    def read(self, first: int, count: int | None) -> NDArray[np.float32]:
        """Frames by channels; fewer than ``count`` only where the file ends."""
        from av import AudioResampler

        end = _UNKNOWN_FRAMES if count is None else first + count
        if self._indexed:
            end = min(end, self.frames())  # the last frame is padded
        # Interleaved, because PyAV crashes on eight planes or more.
        to_float = AudioResampler(format="flt").resample
        blocks: list[NDArray[Any]] = [np.empty((0, self.channels), np.float32)]
        for position, frame in self._decoded(first):
            if position >= end:
                break
            if position + frame.samples > first:
                (converted,) = to_float(frame)
                block = converted.to_ndarray().reshape(-1, self.channels)
                blocks.append(block[max(0, first - position) : end - position])
        return np.concatenate(blocks)

    def _decoded(self, needed_from: int) -> Iterator[tuple[int, Any]]:
        """Each frame with the number of its first sample."""
        stream = self._stream
        origin = stream.start_time or 0
        seconds = needed_from / self.rate - _WARM_UP
        seeks = self._indexed and seconds > 0
        if seeks:
            self._container.seek(origin + int(seconds / stream.time_base), stream=stream)
        frames = self._container.decode(stream)
        position = 0
        if seeks and (frame := next(frames, None)):
            position = self._in_frames(frame.pts - origin)
            frames = chain([frame], frames)
        for frame in frames:
            if frame.sample_rate != self.rate or frame.layout.nb_channels != self.channels:
                raise ValueError("its sample rate or its number of channels changes on the way")
            yield position, frame
            position += frame.samples
        if position / self.rate < self._stated_seconds() - _LARGEST_PADDING:
            raise _cut_short(position / self.rate, self._stated_seconds())
        if not self._indexed:
            self._frames = position

    def _stated_seconds(self) -> float:
        """The length in the header, or 0 where FFmpeg has only a guess."""
        container, stream = self._container, self._stream
        if self._indexed or container.format.name == "flac":
            return self._in_frames(stream.duration or 0) / self.rate
        if "matroska" in container.format.name and len(container.streams) == 1:
            return ((container.duration or 0) - (container.start_time or 0)) / 1e6
        return 0

    def _in_frames(self, ticks: int) -> int:
        return round(ticks * self._stream.time_base * self.rate)


@contextmanager
def open_sound(content: Content) -> Iterator[Sound | DecodedSound]:
    """Open audio of any format. Only what libsndfile cannot measure needs PyAV."""
    import soundfile

    try:
        if isinstance(content, bytes):
            file = soundfile.SoundFile(io.BytesIO(content))
        else:
            file = soundfile.SoundFile(content if os.name == "nt" else os.fsencode(content))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
    else:
        with file:
            if _states_its_length(file, content):
                yield Sound(file)
                return
        cause = "its header states no length"
    av = optional("av", f"{cause}; decoding it with FFmpeg")
    with ExitStack() as stack:
        raw = stack.enter_context(_bytes_of(content))
        options = {"format_whitelist": _CONTAINERS}
        try:
            container = av.open(raw, "r", container_options=options, metadata_errors="ignore")
        except (av.FFmpegError, OSError):
            raise ValueError(cause) from None
        try:
            yield DecodedSound(stack.enter_context(container))
        except av.FFmpegError as error:
            raise ValueError(f"damaged or cut short ({error.strerror})") from None


def _states_its_length(file: Any, content: Content) -> bool:
    """A program that writes to a pipe cannot go back to fill in the header."""
    if file.frames >= _UNKNOWN_FRAMES:
        return False
    if file.frames == 0:
        with _bytes_of(content) as raw:
            start = raw.read(_LARGEST_HEADER + 1)
        if file.format in ("WAV", "WAVEX"):
            return start.endswith(b"data\0\0\0\0")
        return len(start) <= _LARGEST_HEADER
    if file.format == "MP3":  # libsndfile guesses from the first frame, unless that has a count
        with _bytes_of(content) as raw:
            while (start := raw.read(200)).startswith(b"ID3"):
                tag_size = sum(byte << 7 * i for i, byte in enumerate(start[9:5:-1]))
                raw.seek(10 + tag_size - len(start), io.SEEK_CUR)
        return file.subtype != "MPEG_LAYER_III" or re.search(b"Xing|Info", start) is not None
    return True


def _bytes_of(content: Content) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else open(content, "rb")


def _cut_short(found: float, stated: float) -> ValueError:
    return ValueError(f"cut short: it ends at {found:g} s, but its header says {stated:g} s")
