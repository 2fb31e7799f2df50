"""An LSTM on a CPU as a few calls of the fused kernel, each on the items that have not yet ended.

The fused kernel takes only a plain batch. So time is cut into segments, and the state goes from one
to the next. Each item has a row of its own, in which it is padded to the end of its last segment.
For the reverse direction each item is mirrored, so padding always comes last and changes no output.

Where the final cell is wanted, the layer gets one more input channel, which is 1 on the padding.
Its weights shut the input gate and open the forget gate, so the cell stays as it is.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from ...collate.packed_order import PackedOrder, Segment
from ...collate.rows import SHUT
from .kernel import State, Weights, run_kernel
from .moving import spread
from .rows import widened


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
    directions = len(layers[0])
    size = sum(width * rows for width, rows in segments)
    onward = order.places_in_segments(segments)
    by_side = [onward] if directions == 1 else [onward, onward[order.mirrored]]
    places = [torch.from_numpy(each) for each in by_side]
    # Where a frame's outputs lie once those of the directions are joined end to end.
    sides = size * np.arange(directions)
    output_places = torch.from_numpy((np.stack(by_side, axis=1) + sides).ravel())
    if return_state:
        last_places = torch.from_numpy((sides[:, None] + onward[order.last]).ravel())
        padding = frames.new_ones(size, 1).index_fill_(0, places[0], 0)

    initial = zip(*(part.split(1) for part in state), strict=True)
    hidden_states, cell_states = [], []
    for number, layer in enumerate(layers):
        if number and dropout:
            frames = nn.functional.dropout(frames, dropout)
        outputs = []
        for weights, own_places in zip(layer, places, strict=True):
            inputs = spread(frames, own_places, size)
            if return_state:
                inputs = torch.cat([inputs, padding], dim=1)
                weights = widened(weights, 1, forget_gate=-SHUT)
            pieces, cells = _run_direction(weights, inputs, next(initial), segments)
            outputs += pieces
            cell_states.append(cells)
        joined = torch.cat(outputs)
        frames = joined.index_select(0, output_places).view(order.frames, -1)
        if return_state:
            hidden_states.append(joined.index_select(0, last_places))

    if not return_state:
        return frames, ()
    final_cells = torch.cat([torch.cat(cells, dim=1) for cells in cell_states])
    return frames, (torch.cat(hidden_states).view(final_cells.shape), final_cells)


def _run_direction(
    weights: Weights, inputs: Tensor, state: State, segments: list[Segment]
) -> tuple[list[Tensor], list[Tensor]]:
    """Each segment's outputs, and pieces of the final cell in the order of the ranks."""
    outputs, ended = [], []
    pieces = inputs.split_with_sizes([width * rows for width, rows in segments])
    for piece, (width, rows) in zip(pieces, segments, strict=True):
        if rows < state[1].shape[1]:
            ended.append(state[1][:, rows:])
            state = tuple(part[:, :rows] for part in state)
        output, state = run_kernel([[weights]], piece.view(width, rows, -1), state)
        outputs.append(output.flatten(0, 1))
    return outputs, [state[1], *reversed(ended)]
