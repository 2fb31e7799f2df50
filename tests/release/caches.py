"""What the stored caches were filled from."""

import wave

import numpy as np

ITEMS = [{"audio": np.arange(n, dtype="float32"), "text": f"item {n}"} for n in range(4)]
ITEM_OPTIONS = {"key": "released", "max_bytes": 10_000}
CLIP_SECONDS = {"a.wav": 0.25, "b.wav": 0.5}
PLACEHOLDER = "CORPUS"  # stands for the corpus's folder in a stored header cache


def write_clip(path, seconds):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(2 * round(8000 * seconds)))
