"""What the batches of Lhotse's datasets tell of their own content. Lhotse is not imported."""

from __future__ import annotations

from typing import Any

from ..collate.sizes import MAPPINGS
from .extents import Extent
from .shapes import Shapes

_LENGTHS_OF = {"inputs": "input_lens", "features": "features_lens", "audio": "audio_lens"}
_TOLERANCE = 1e-3  # seconds


def note_inputs(batch: Any, cuts: list[Any], dataset: Any, shapes: Shapes) -> None:
    """Add the content of the batch's audio and features to its ``shapes``, where it is known."""
    if not isinstance(batch, MAPPINGS):
        return
    for name, lengths in _LENGTHS_OF.items():
        shape = shapes.tensors.get((name,), ())
        if len(shape) not in (2, 3):
            continue
        if (lengths,) in shapes.tensors:
            sizes = batch[lengths].reshape(-1).tolist()
        else:
            sizes = _supervised_frames(batch, cuts) or _frames_of(cuts, dataset, shape)
        # Audio of several channels has time last.
        if sizes and max(sizes) <= shape[1]:
            shapes.reported[(name,)] = Extent.of(shape[0], shape[1], sizes)


def _supervised_frames(batch: Any, cuts: list[Any]) -> list[int] | None:
    """Where each cut is one supervision, those have its frames after any transform."""
    supervisions = batch.get("supervisions")
    if not isinstance(supervisions, MAPPINGS) or not all(map(_is_one_supervision, cuts)):
        return None
    frames = supervisions.get("num_frames", supervisions.get("num_samples"))
    return frames.tolist() if hasattr(frames, "tolist") else None


def _is_one_supervision(cut: Any) -> bool:
    supervisions = cut.supervisions
    return len(supervisions) == 1 and abs(supervisions[0].duration - cut.duration) < _TOLERANCE


def _frames_of(cuts: list[Any], dataset: Any, shape: tuple[int, ...]) -> list[int] | None:
    """Without transforms, Lhotse's input strategies pad each cut to the longest."""
    if getattr(dataset, "cut_transforms", None) != [] or shape[0] != len(cuts):
        return None
    longest = max(cut.duration for cut in cuts)
    return [round(shape[1] * cut.duration / longest) for cut in cuts]
