"""Moving frames from one layout to another. Padding is never read, and comes out as zeros."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ...core.arrays import Indices


def upload(device: torch.device, *arrays: Indices) -> list[Tensor]:
    """Some indices on a device, in one transfer, since the CPU waits for each."""
    if device.type == "cpu" or not arrays:
        return [torch.from_numpy(each) for each in arrays]
    joined = torch.from_numpy(np.concatenate(arrays)).to(device)
    return list(joined.split([len(each) for each in arrays]))


def spread(frames: Tensor, places: Tensor, size: int) -> Tensor:
    """``size`` frames: the given ones at their places, and zeros between them."""
    # Apple's MPS has no index_copy_ before PyTorch 2.8.
    return frames.new_zeros(size, frames.shape[1]).index_add_(0, places, frames)
