"""Moving frames from one layout to another. Padding is never read, and comes out as zeros."""

from __future__ import annotations

import torch
from torch import Tensor

from ...core.arrays import Indices


def pick(frames: Tensor, places: Indices) -> Tensor:
    """The frames at these places."""
    return frames.index_select(0, _beside(frames, places))


def spread(frames: Tensor, places: Indices, size: int, axis: int = 0) -> Tensor:
    """``size`` frames along an axis: the given ones at their places, and zeros between them."""
    shape = list(frames.shape)
    shape[axis] = size
    return frames.new_zeros(shape).index_copy_(axis, _beside(frames, places), frames)


def _beside(frames: Tensor, places: Indices) -> Tensor:
    indices = torch.from_numpy(places)
    return indices if frames.is_cpu else indices.to(frames.device)
