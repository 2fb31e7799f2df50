"""An LSTM on a CPU as a few calls of the fused kernel, each on the items that have not yet ended.

The fused kernel takes only a plain batch. So time is cut into segments, and the state goes from one
to the next. Each item has a row of its own, in which it is padded to the end of its last segment.
For the reverse direction each item is mirrored, so padding always comes last and changes no output.

Where the final cell is wanted, the layer gets one more input channel, which is 1 on the padding.
Its weights shut the input gate and open the forget gate, so the cell stays as it is.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...collate.packed_order import PackedOrder, Segment
from ...collate.rows import SHUT
from .kernel import State, Weights, run_kernel
from .rows import widened

# Two spare frames follow the packed ones. Padding reads the first, which is zero, and writes to the
# second, which nothing reads.
_SPARE_FRAMES = 2


def run_in_segments(
    layers: list[list[Weights]],
    frames: Tensor,
    state: State,
    order: PackedOrder,
    dropout: float,
    segments: list[Segment],
    return_state: bool,
) -> tuple[Tensor, State]:
    """The outputs for packed frames, and the final state if that is wanted."""
    directions, units = len(layers[0]), state[0].shape[2]
    sources, targets = _places(order, segments, directions)
    if return_state:
        padding = [(each == order.frames).to(frames.dtype)[:, None] for each in sources[0]]
        ends = [directions * order.last, directions * np.arange(order.items) + 1][:directions]
        last_places = torch.from_numpy(np.concatenate(ends))

    initial = zip(*(part.split(1) for part in state), strict=True)
    hidden_states, cell_states = [], []
    frames = _with_spare_frames(frames)
    for number, layer in enumerate(layers):
        if number and dropout:
            frames = _with_spare_frames(nn.functional.dropout(frames[: order.frames], dropout))
        pieces = iter(_Gather.apply(frames, [each for own in sources for each in own]))
        joined = frames.new_zeros(directions * len(frames), units)
        for weights, own_targets in zip(layer, targets, strict=True):
            inputs = [next(pieces) for _ in segments]
            if return_state:
                inputs = [torch.cat(pair, dim=1) for pair in zip(inputs, padding, strict=True)]
                weights = widened(weights, 1, forget_gate=-SHUT)
            outputs, cells = _run_direction(weights, inputs, next(initial), segments)
            for output, places in zip(outputs, own_targets, strict=True):
                joined.index_add_(0, places, output)
            cell_states.append(cells)
        frames = joined.view(-1, directions * units)
        if return_state:
            hidden_states.append(joined.index_select(0, last_places))

    if not return_state:
        return frames[: order.frames], ()
    final_cells = torch.cat([torch.cat(cells, dim=1) for cells in cell_states])
    return frames[: order.frames], (torch.cat(hidden_states).view_as(final_cells), final_cells)


def _places(
    order: PackedOrder, segments: list[Segment], directions: int
) -> tuple[list[list[Tensor]], list[list[Tensor]]]:
    """For each direction and segment, the frames that it reads, and where its outputs go.

    The outputs go to an array in which each frame has a row for each direction.
    """
    sizes = [width * rows for width, rows in segments]
    real = order.places_in_segments(segments)
    sources, targets = [], []
    for side in range(directions):
        read = np.full(sum(sizes), order.frames)
        read[real] = order.mirrored if side else np.arange(order.frames)
        written = directions * np.where(read < order.frames, read, order.frames + 1) + side
        sources.append(list(torch.from_numpy(read).split_with_sizes(sizes)))
        targets.append(list(torch.from_numpy(written).split_with_sizes(sizes)))
    return sources, targets


def _with_spare_frames(frames: Tensor) -> Tensor:
    return torch.cat([frames, frames.new_zeros(_SPARE_FRAMES, frames.shape[1])])


def _run_direction(
    weights: Weights, inputs: list[Tensor], state: State, segments: list[Segment]
) -> tuple[list[Tensor], list[Tensor]]:
    """Each segment's outputs, and pieces of the final cell in the order of the ranks."""
    outputs, ended = [], []
    for piece, (width, rows) in zip(inputs, segments, strict=True):
        if rows < state[1].shape[1]:
            ended.append(state[1][:, rows:])
            state = tuple(part[:, :rows] for part in state)
        output, state = run_kernel([[weights]], piece.view(width, rows, -1), state)
        outputs.append(output.flatten(0, 1))
    return outputs, [state[1], *reversed(ended)]


class _Gather(torch.autograd.Function):
    """Several selections of frames. Autograd alone would fill a whole gradient for each."""

    @staticmethod
    def forward(ctx: Any, frames: Tensor, selections: list[Tensor]) -> tuple[Tensor, ...]:
        ctx.shape, ctx.selections = frames.shape, selections
        return tuple(frames.index_select(0, places) for places in selections)

    @staticmethod
    def backward(ctx: Any, *d_pieces: Tensor) -> tuple[Tensor, None]:
        d_frames = d_pieces[0].new_zeros(ctx.shape)
        for d_piece, places in zip(d_pieces, ctx.selections, strict=True):
            d_frames.index_add_(0, places, d_piece)
        return d_frames, None
