"""Noise to add to speech."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

TALKERS = 6


def coloured(samples: int, exponent: float, random: np.random.RandomState) -> np.ndarray:
    """Noise whose power falls as frequency ** -exponent: 0 is white, 1 pink and 2 brown."""
    size = 1 << (samples - 1).bit_length()
    spectrum = np.fft.rfft(random.standard_normal(size))
    # Flat at the bottom, or inaudible rumble would take all of the power.
    frequencies = np.maximum(np.fft.rfftfreq(size), 0.0125)
    return np.fft.irfft(spectrum * frequencies ** (-exponent / 2))[:samples]


def babble(
    samples: int, recordings: Sequence[np.ndarray], random: np.random.RandomState
) -> np.ndarray:
    """Several people who talk at once, without a pause."""
    noise = np.zeros(samples)
    for _ in range(TALKERS):
        start = random.randint(len(recordings[0]))
        pieces, filled = [], -start
        while filled < samples:
            pieces.append(recordings[random.randint(len(recordings))])
            filled += len(pieces[-1])
        noise += np.concatenate(pieces)[start : start + samples]
    return noise


def mix(speech: np.ndarray, noise: np.ndarray, snr: float) -> np.ndarray:
    """Add noise ``snr`` decibels below the speech, both measured over the whole utterance."""
    gain = np.sqrt(np.mean(speech**2) / np.mean(noise**2) / 10 ** (snr / 10))
    return (speech + gain * noise).astype(np.float32)
