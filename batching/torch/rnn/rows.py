"""An LSTM on items that lie end to end in rows, with the fused kernel reset between them.

Fused kernels cannot reset their state within a row, but their gates can. One frame of zeros
follows each item. The layer gets one more input channel, which is 1 on those frames and on padding.
Its weights shut the input and forget gates there, so the cell and the output become exactly zero,
the next item starts as it would alone, and no gradient crosses.

A shut gate multiplies by zero, which stops neither NaN nor an infinity. So `gates_stay_shut` is
asked before the forward pass, and `_GradientGuard` watches the backward pass.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ...collate.frames import Frames
from ...collate.packed_order import PackedOrder
from ...collate.rows import SHUT, Layout, can_reset
from ...core.arrays import Indices
from . import private
from .kernel import Weights, flat_weights, run_kernel
from .moving import spread

# A GPU's tensor cores need the number of channels to be a multiple of this.
_GPU_CHANNELS = 8


def places_in_rows(layout: Layout, order: PackedOrder) -> Indices:
    """Each packed frame's place in an array of (time, rows). The layout has the items by rank."""
    frames = Frames.time_first(layout, order.lengths)
    return order.places(frames.starts, frames.stride)


def gates_stay_shut(layers: list[list[Weights]], frames: Tensor | None = None) -> bool:
    """Whether no weight can overcome the extra channel, and none of the ``frames`` gives NaN."""
    weights = flat_weights(layers)
    values = weights[0].new_zeros(1, 1) if frames is None else frames
    with torch.no_grad():  # one tensor for all, as the CPU waits for each that it reads from a GPU
        extremes = torch.stack([end for each in (values, *weights) for end in each.aminmax()]).abs()
        value, weight = torch.stack([extremes[:2].max(), extremes[2:].max()]).tolist()
    units = layers[0][0].weight_hh.shape[1]
    return can_reset(weight, value, units, values.shape[1], torch.finfo(values.dtype).max)


def run_in_rows(
    layers: list[list[Weights]],
    frames: Tensor,
    order: PackedOrder,
    layout: Layout,
    places: Tensor,
    dropout: float,
) -> Tensor:
    """The outputs for packed frames, from the zero state."""
    gaps = frames.new_ones(layout.width * layout.rows, 1).index_fill_(0, places, 0)
    is_guarded = frames.requires_grad and torch.is_grad_enabled()
    # One layer at a time, as each needs the extra channel.
    for number, weights in enumerate(layers):
        if number and dropout:  # on packed frames, so that every path draws the same mask
            frames = nn.functional.dropout(frames, dropout)
        if is_guarded:
            watch = _Watch(weights, order)
            frames = _GradientGuard.apply(frames, watch)
        frames = _run_layer(weights, frames, layout, places, gaps)
        if is_guarded:
            frames.register_hook(watch.remember)
    return frames


def _run_layer(
    weights: list[Weights], frames: Tensor, layout: Layout, places: Tensor, gaps: Tensor
) -> Tensor:
    features = frames.shape[1]
    extra = 1 if frames.is_cpu else _GPU_CHANNELS - features % _GPU_CHANNELS
    channels = [spread(frames, places, len(gaps)), gaps.to(frames.dtype).expand(-1, extra)]
    values = torch.cat(channels, dim=1).view(layout.width, layout.rows, -1)

    zeros = values.new_zeros(len(weights), layout.rows, weights[0].weight_hh.shape[1])
    layer = [widened(own, extra, forget_gate=SHUT) for own in weights]
    outputs, _ = run_kernel([layer], values, (zeros, zeros))
    return outputs.flatten(0, 1).index_select(0, places)


def widened(weights: Weights, channels: int, forget_gate: float) -> Weights:
    """The weights for more input channels, the first of which shuts the input gate."""
    gates, units = weights.weight_hh.shape
    columns = weights.weight_ih.new_zeros(gates, channels)
    columns[:units, 0] = SHUT
    columns[units : 2 * units, 0] = forget_gate
    return weights._replace(weight_ih=torch.cat([weights.weight_ih, columns], dim=1))


@dataclass
class _Watch:
    """What it takes to work out the gradient of one layer's input again."""

    weights: list[Weights]
    order: PackedOrder
    d_outputs: Tensor | None = None
    is_second_order: bool = False

    def remember(self, d_outputs: Tensor) -> None:
        self.d_outputs = d_outputs


class _GradientGuard(torch.autograd.Function):
    """Passes a layer's input on, and works out its gradient again if that is not finite.

    NaN in one item's gradient has by then reached the other items of its row.
    """

    @staticmethod
    def forward(ctx: Any, frames: Tensor, watch: _Watch) -> Tensor:
        ctx.watch = watch
        ctx.save_for_backward(frames)
        return frames.view_as(frames)

    @staticmethod
    def backward(ctx: Any, d_frames: Tensor) -> tuple[Tensor, None]:
        watch = ctx.watch
        d_outputs, watch.d_outputs = watch.d_outputs, None
        # A second derivative does not follow from the gradient of the outputs alone.
        if torch.is_grad_enabled():
            watch.is_second_order = True
        if watch.is_second_order or private.is_batched(d_frames) or d_frames.sum().isfinite():
            return d_frames, None

        dtype = torch.promote_types(d_frames.dtype, torch.float32)
        frames = ctx.saved_tensors[0].detach().to(dtype).requires_grad_()
        weights = [
            Weights._make(None if each is None else each.to(dtype) for each in own)
            for own in watch.weights
        ]
        zeros = frames.new_zeros(len(weights), watch.order.items, weights[0].weight_hh.shape[1])
        with torch.enable_grad():
            outputs, _ = run_kernel([weights], frames, (zeros, zeros), watch.order)
        return torch.autograd.grad(outputs, frames, d_outputs.to(dtype))[0], None
