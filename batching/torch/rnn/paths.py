"""Which paths a call may take, and which of them is quickest."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...collate.packed_order import PackedOrder
from ...collate.rows import GPU_STEP_COST, MOST_GPU_STEPS, Layout, cheapest_layout
from .. import private as torch_private
from . import private
from .arguments import computing_type
from .costs import Path, Sizes
from .kernel import State
from .scan.products import has_onednn

# cuDNN's persistent kernel takes only a plain batch, and at most this many units.
_PERSISTENT_UNITS = 128
_PERSISTENT_UNITS_WITHOUT_GRADIENTS = 192

_FEW_STEPS = 16
_FEW_VALUES = 8192

# oneDNN builds a kernel for each new shape, which takes a few milliseconds. Where the layer itself
# takes little more, widths are rounded up to a few leading bits, so that shapes recur.
_LITTLE_WORK = 30_000_000  # frames, times the weights of one gate
_WIDTH_BITS = 4


def quickest_path(
    rnn: nn.RNNBase, inputs: Tensor, state: State | None, order: PackedOrder, return_state: bool
) -> Path:
    """The path for a call. Only the type and the device of the ``inputs`` matter."""
    if type(inputs) not in (Tensor, nn.Parameter) or private.is_transforming():
        return Path.KERNEL
    backward = torch.is_grad_enabled() and (
        inputs.requires_grad
        or torch_private.any_weight(rnn).requires_grad
        or any(part.requires_grad for part in state or ())
    )
    has_state = state is not None or return_state
    dtype = computing_type(inputs)
    if not inputs.is_cpu:
        is_persistent = _has_cudnn(inputs) and fits_persistent_kernel(rnn, dtype, backward)
        if is_persistent and not has_state and not order.is_rectangular:
            return Path.ROWS
        return Path.KERNEL

    is_half = dtype.itemsize == 2
    if is_half and not _has_fast_products(dtype):  # the kernel is slow then, or raises
        return Path.SCAN
    if not backward and is_tiny(order.steps, order.frames * rnn.input_size):
        return Path.KERNEL
    is_fused = _has_fused_cpu_kernel(rnn, dtype)
    if is_fused and order.is_rectangular:
        return Path.KERNEL
    paths = [Path.KERNEL, Path.SCAN]
    if is_fused:
        paths += [Path.SEGMENTS] if has_state else [Path.SEGMENTS, Path.ROWS]
    return cheapest(paths, Sizes.of(rnn, backward, is_half), order)


def is_tiny(steps: int, values: int) -> bool:
    """Whether estimating the paths' times would itself take a tenth of the stock kernel's."""
    return steps <= _FEW_STEPS and values <= _FEW_VALUES


def cheapest(paths: list[Path], sizes: Sizes, order: PackedOrder) -> Path:
    """The path of the least estimated time."""
    return min(paths, key=lambda path: sizes.time(path, order))


def fits_persistent_kernel(rnn: nn.RNNBase, dtype: torch.dtype, backward: bool) -> bool:
    """Whether cuDNN would run the layer in rows with its persistent kernel, by PyTorch's source.

    A GRU would get that kernel too, but one extra channel cannot reset it exactly.
    """
    if not isinstance(rnn, nn.LSTM) or rnn.proj_size or dtype == torch.float64:
        return False
    most = _PERSISTENT_UNITS if backward else _PERSISTENT_UNITS_WITHOUT_GRADIENTS
    return rnn.hidden_size <= most


def quickest_layout(rnn: nn.RNNBase, inputs: Tensor, order: PackedOrder) -> Layout:
    """The rows to run in, with one frame between items."""
    if not inputs.is_cpu:
        return cheapest_layout(order.lengths, 1, GPU_STEP_COST, MOST_GPU_STEPS)
    layout = cheapest_layout(order.lengths, 1)
    work = layout.rows * layout.width * rnn.hidden_size * (rnn.hidden_size + rnn.input_size)
    if work > _LITTLE_WORK:
        return layout
    step = 1 << max(0, layout.width.bit_length() - _WIDTH_BITS)
    return layout.widened(layout.width + -layout.width % step)


def _has_cudnn(inputs: Tensor) -> bool:
    return inputs.is_cuda and torch.version.hip is None and bool(torch.backends.cudnn.enabled)


def _has_fused_cpu_kernel(rnn: nn.RNNBase, dtype: torch.dtype) -> bool:
    """Whether oneDNN can run the layer. Without it, the kernel loops in small operations."""
    if not isinstance(rnn, nn.LSTM) or rnn.proj_size or not has_onednn():
        return False
    return dtype == torch.float32 or _has_fast_products(dtype)


def _has_fast_products(dtype: torch.dtype) -> bool:
    return dtype == torch.bfloat16 and has_onednn() and private.onednn_has_bfloat16()
