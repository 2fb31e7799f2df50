"""Matrix products over many frames, which take much of the scan's time.

PyTorch gives float32 products to MKL, which uses AVX-512 only on Intel's CPUs. On AMD's, oneDNN
is about twice as quick. It builds a kernel for each shape, so it gets blocks of a few sizes, and
MKL gets the frames that are left over.
"""

from __future__ import annotations

import torch
from torch import Tensor

from .. import private

LARGEST_BLOCK = 1024
# A smaller product takes less time than the call of oneDNN.
_SMALLEST_BLOCK = 128
_FEWEST_WEIGHTS = 16_384
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_onednn() -> bool:
    """Whether PyTorch has oneDNN, and the user has not switched it off."""
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def linear(frames: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor) -> Tensor:
    """Write ``frames @ weight.T + bias`` to ``out``."""
    blocks, rest = _blocks(frames, weight)
    for block in blocks:
        out[block] = private.onednn_linear(frames[block], weight, bias)
    if bias is None:
        torch.mm(frames[rest], weight.T, out=out[rest])
    else:
        torch.addmm(bias, frames[rest], weight.T, out=out[rest])
    return out


def add_weight_gradient(total: Tensor, inputs: Tensor, d_outputs: Tensor) -> None:
    """Add ``inputs.T @ d_outputs``, the transposed gradient of a linear map's weight."""
    blocks, rest = _blocks(inputs, total)
    for block in blocks:
        total += private.onednn_linear(inputs[block].T, d_outputs[block].contiguous().T, None)
    total.addmm_(inputs[rest].T, d_outputs[rest])


def _blocks(frames: Tensor, weight: Tensor) -> tuple[list[slice], slice]:
    """The frames for oneDNN, in blocks whose sizes are powers of two, and those for MKL."""
    blocks = []
    start = 0
    is_large = frames.shape[0] >= _SMALLEST_BLOCK and weight.numel() >= _FEWEST_WEIGHTS
    if is_large and frames.dtype == torch.float32 and _HAS_AVX512 and has_onednn():
        while (left := frames.shape[0] - start) >= _SMALLEST_BLOCK:
            size = min(LARGEST_BLOCK, 2 ** (left.bit_length() - 1))
            blocks.append(slice(start, start + size))
            start += size
    return blocks, slice(start, None)
