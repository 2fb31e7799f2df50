"""Features from the frozen encoder of a Whisper model. Only computing them needs Transformers."""

from __future__ import annotations

import functools
import importlib.util
import math
from pathlib import Path
from typing import Any

import numpy as np

from ..files import file_digest

SAMPLE_RATE = 16_000
HOP = 0.02  # seconds a frame
SMALLEST_WIDTH = 384  # that of whisper-tiny
_FRAME_SAMPLES = round(HOP * SAMPLE_RATE)
_FEWEST_FRAMES = 2  # the spectrogram's window needs more than one


def identity(encoder: str) -> str:
    """What names the stored features: a hub's name, or the weights in a folder."""
    if not Path(encoder).is_dir():
        return encoder
    return " ".join(map(file_digest, sorted(Path(encoder).glob("*.safetensors"))))


def encode(samples: np.ndarray, encoder: str) -> np.ndarray:
    """The last layer's output, of shape (frames, width). The audio is not padded to 30 s."""
    loaded = _load(encoder)
    frames = max(_FEWEST_FRAMES, math.ceil(len(samples) / _FRAME_SAMPLES))
    by_frame = np.pad(samples, (0, frames * _FRAME_SAMPLES - len(samples))).reshape(frames, -1)
    windows = np.array_split(by_frame, math.ceil(frames / len(loaded.positions)))
    return np.concatenate([loaded.run(window.ravel()) for window in windows])


class _Encoder:
    def __init__(self, name: str) -> None:
        import transformers

        kind = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        if kind != "whisper":
            raise ValueError(f"it is a model of the type {kind}")
        self._extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
        model = transformers.WhisperModel.from_pretrained(name, use_safetensors=True)
        self._module: Any = model.encoder.float().eval()
        self.positions = self._module.embed_positions.weight.detach()

    def run(self, samples: np.ndarray) -> np.ndarray:
        import torch

        # The encoder takes only inputs as long as its table of positions, so the table is cut.
        frames = len(samples) // _FRAME_SAMPLES
        self._module.config.max_source_positions = frames
        self._module.embed_positions = torch.nn.Embedding.from_pretrained(self.positions[:frames])
        mels = self._extractor(
            samples, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt"
        )
        with torch.inference_mode():
            return self._module(mels.input_features).last_hidden_state[0].numpy()


@functools.cache
def _load(name: str) -> _Encoder:
    if importlib.util.find_spec("transformers") is None:
        raise ValueError(
            'features.encoder needs Transformers: pip install ".[transformers]". MXNet trains on '
            "the features that the same command stores with --until features in that environment"
        )
    try:
        return _Encoder(name)
    except (OSError, ValueError) as error:
        raise ValueError(f"features.encoder: cannot load {name} as a Whisper: {error}") from error
