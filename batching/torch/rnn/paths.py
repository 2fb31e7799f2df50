"""Which way a layer may be run, and which of those is quickest."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from ...collate.rows import STEP_COST, Layout, cheapest_layout
from ...core.arrays import Indices
from .. import private

# The fixed cost of a time step, in rows. A small layer's time on a GPU follows the longest row.
_UNFUSED_STEP_COST = 12
_GPU_STEP_COST = 64

# On a CPU, the sizes from which laying out rows takes less time than it saves.
_LONG_ITEM = 32
_MANY_FRAMES = 512

# oneDNN builds a kernel for each new shape, which takes a few milliseconds. Where the layer itself
# takes little more, widths are rounded up to a few leading bits, so that shapes recur.
_LITTLE_WORK = 30_000_000  # frames, times the weights of one gate
_WIDTH_BITS = 4


def doubt_about(rnn: nn.Module) -> str | None:
    """Why running the stock kernel on the layer's weights might not be what calling it does."""
    if not isinstance(rnn, nn.LSTM | nn.GRU):
        return f"a {type(rnn).__name__} is not PyTorch's own LSTM or GRU"
    stock = nn.LSTM if isinstance(rnn, nn.LSTM) else nn.GRU
    overridden = type(rnn).forward is not stock.forward or "forward" in vars(rnn)
    if overridden or type(rnn).__call__ is not nn.Module.__call__:
        return "the layer has a forward of its own"
    if private.is_compiled(rnn):
        return "the layer is compiled"
    if private.has_hooks(rnn):
        return "the layer has a hook"
    if private.all_modules_have_hooks():
        return "there is a hook on all modules"
    weight = private.any_weight(rnn)
    if type(weight) not in (nn.Parameter, Tensor) or not weight.is_floating_point():
        return "the layer's weights are not plain floating-point tensors"
    return None


def has_fused_cpu_kernel(rnn: nn.Module) -> bool:
    """Whether oneDNN can run the layer. Others loop over time in small operations."""
    return isinstance(rnn, nn.LSTM) and not rnn.proj_size


def rows_pay(rnn: nn.RNNBase, inputs: Tensor, lengths: list[int], return_state: bool) -> bool:
    """Whether rows are quicker than the kernel on a ``PackedSequence``, for items of these lengths.

    On a CPU they gain in two ways. oneDNN takes no ``PackedSequence``. And in the backward pass of
    one, each time step fills a gradient of the whole input's size.
    """
    longest = max(lengths, default=0)
    frames = sum(lengths)
    if frames == longest * len(lengths):  # there is no padding to save
        return False
    if not inputs.is_cpu:
        return True
    has_gradients = inputs.requires_grad or private.any_weight(rnn).requires_grad
    backward = torch.is_grad_enabled() and has_gradients
    if not has_fused_cpu_kernel(rnn):
        return backward and longest >= _LONG_ITEM
    large = longest >= _LONG_ITEM or frames >= _MANY_FRAMES
    if return_state:  # c_n takes most of a second forward pass
        return backward and large
    return backward or large


def quickest_layout(rnn: nn.RNNBase, inputs: Tensor, lengths: Indices) -> Layout:
    """The rows to run in, with one frame between items."""
    if not inputs.is_cpu:
        return cheapest_layout(lengths, 1, _GPU_STEP_COST)
    if not has_fused_cpu_kernel(rnn):
        return cheapest_layout(lengths, 1, _UNFUSED_STEP_COST)
    layout = cheapest_layout(lengths, 1, STEP_COST)
    work = layout.rows * layout.width * rnn.hidden_size * (rnn.hidden_size + rnn.input_size)
    if work > _LITTLE_WORK:
        return layout
    step = 1 << max(0, layout.width.bit_length() - _WIDTH_BITS)
    return layout.widened(layout.width + -layout.width % step)
