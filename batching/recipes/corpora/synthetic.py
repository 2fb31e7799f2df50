"""A stand-in for recorded digits: voiced sounds whose two formants glide along a path."""

from __future__ import annotations

import numpy as np

SAMPLE_RATE = 8000
# The first two formants in hertz, at a word's start and at its end.
_GLIDES = [
    ((300, 2200), (480, 900)),
    ((320, 750), (680, 1250)),
    ((330, 1650), (310, 850)),
    ((480, 1300), (290, 2300)),
    ((560, 850), (470, 1350)),
    ((760, 1150), (420, 2000)),
    ((400, 2000), (430, 1950)),
    ((600, 1800), (480, 1350)),
    ((540, 1900), (300, 2400)),
    ((750, 1500), (740, 1100)),
]
# Pitch in hertz, and a scale for the formants.
VOICES = {"bass": (95, 0.95), "tenor": (125, 1.0), "alto": (170, 1.05), "soprano": (210, 1.1)}


def speak(digit: int, voice: str, take: int) -> np.ndarray:
    """One made-up word. Each take differs in length, pitch and formants."""
    random = np.random.RandomState([digit, list(VOICES).index(voice), take])
    pitch, scale = VOICES[voice]
    time = np.linspace(0, 1, int(random.uniform(0.25, 0.55) * SAMPLE_RATE))
    pitches = pitch * random.uniform(0.9, 1.1) * (1.05 - 0.15 * time)
    start, end = np.array(_GLIDES[digit]) * scale * random.uniform(0.96, 1.04, (2, 2))
    harmonics = np.arange(1, int(3000 / pitches[0]))[:, None]
    gains = sum(
        1 / (1 + ((harmonics * pitches - first - (last - first) * time) / 90) ** 2)
        for first, last in zip(start, end, strict=True)
    )
    phases = (2 * np.pi * harmonics * np.cumsum(pitches) / SAMPLE_RATE).astype(np.float32)
    return (gains * np.sin(phases)).sum(axis=0) * np.sqrt(4 * time * (1 - time))
