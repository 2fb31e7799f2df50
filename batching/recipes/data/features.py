"""From audio to features."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import batching

from . import whisper

if TYPE_CHECKING:
    from ..config import Features


def audio_file(path: Path, channels: str | None = None) -> batching.Corpus:
    """The corpus of one audio file."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, not an audio file")
    return batching.read_corpus(path, format="audio", channels=channels, cache=False)


def read_audio(path: Path, sample_rate: int) -> np.ndarray:
    """A file's samples at the rate given, with like channels averaged."""
    return audio_file(path).load_audio(0, sample_rate)


def resample(samples: np.ndarray, rate: float, wanted: int) -> np.ndarray:
    """Resample as ``librosa.resample`` does, without compiling librosa's numba code first."""
    if rate == wanted:
        return samples
    import soxr

    return soxr.resample(samples, rate, wanted)


def features_of(samples: np.ndarray, options: Features) -> np.ndarray:
    """Features of shape (frames, bands), with at least one frame."""
    if not np.isfinite(samples).all():
        raise ValueError("the audio has samples that are not finite")
    if options.encoder:
        return whisper.encode(samples, options.encoder)
    return log_mel(samples, options)


def log_mel(samples: np.ndarray, options: Features) -> np.ndarray:
    """The logarithms of the mel bands' energies, less their means."""
    window, filters = _analysis(options)
    hop = round(options.hop * options.sample_rate)
    samples = np.pad(samples, (0, max(0, len(window) - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, len(window))[::hop]
    # NumPy's transform: librosa.stft spends longer on its first import than a demo trains.
    spectrum = np.fft.rfft(frames * window, n=2 * (len(filters) - 1))
    power = (spectrum.real**2 + spectrum.imag**2).astype(np.float32)
    features = np.log(power @ filters + 1e-10)
    return features - features.mean(axis=0)


@functools.cache
def _analysis(options: Features) -> tuple[np.ndarray, np.ndarray]:
    from librosa.filters import mel

    width = round(options.window * options.sample_rate)
    size = max(2, 1 << (width - 1).bit_length())
    filters = mel(sr=options.sample_rate, n_fft=size, n_mels=options.mels)
    return np.hanning(width + 1)[:-1].astype(np.float32), np.ascontiguousarray(filters.T)
