"""A layer on items that lie end to end in rows. ``batching/torch/rnn/rows.py`` has the method."""

from __future__ import annotations

import numpy as np
from mxnet import autograd, nd

from ...collate.frames import Frames
from ...collate.rows import GPU_STEP_COST, MOST_GPU_STEPS, SHUT, Layout, can_reset, cheapest_layout
from ...core.arrays import Indices
from ...loading.mxnet_private import Layer
from .kernel import Weights, joined, move, run_kernel, state_shapes, take


def quickest_layout(lengths: Indices, device_type: str) -> Layout:
    """The rows to run in, with one frame between items."""
    if device_type == "gpu":
        return cheapest_layout(lengths, 1, GPU_STEP_COST, MOST_GPU_STEPS)
    return cheapest_layout(lengths, 1)


def gates_stay_shut(
    built: Layer, layers: list[list[Weights]], inputs: nd.NDArray, frames: Frames
) -> bool:
    """Whether the layer can be reset between items, whatever its weights and these inputs."""
    # A projection's outputs may exceed 1, and clipping may keep the cell from zero.
    is_clipped = built.clip_min is not None and built.clip_max is not None
    if built.mode not in ("lstm", "gru") or built.projection_size or is_clipped:
        return False
    with autograd.pause():
        weight = _largest(nd.concat(*map(joined, layers), dim=0))
        value = _largest(take(inputs, frames.places()))
    overflow = float(np.finfo(inputs.dtype).max)
    return can_reset(weight, value, built.hidden_size, inputs.shape[1], overflow)


def run_in_rows(
    built: Layer, layers: list[list[Weights]], inputs: nd.NDArray, frames: Frames, layout: Layout
) -> nd.NDArray:
    """The outputs at the places of the ``inputs``, from the zero state."""
    in_rows = Frames.time_first(layout, frames.lengths)
    input_places = frames.places()
    row_places = in_rows.places()
    values = move(inputs, input_places, row_places, in_rows.size)
    values = values.reshape((layout.width, layout.rows, -1))
    is_gap = np.ones((in_rows.size, 1))
    is_gap[row_places] = 0
    gaps = nd.array(is_gap.reshape(layout.width, layout.rows, 1), inputs.context, inputs.dtype)
    channels = [gaps, 1 - gaps] if built.mode == "gru" else [gaps]
    shapes = state_shapes(built, built.directions, layout.rows)
    zeros = [nd.zeros(shape, inputs.context, inputs.dtype) for shape in shapes]

    for number, layer in enumerate(layers):
        if number and built.dropout:
            values = nd.Dropout(values, p=built.dropout)
        weights = joined([_widened(built, own) for own in layer])
        values, _ = run_kernel(built, weights, nd.concat(values, *channels, dim=2), zeros)
    return move(values.reshape((in_rows.size, -1)), row_places, input_places, frames.size)


def _widened(built: Layer, weights: Weights) -> Weights:
    """The weights with a column for each extra channel. The first shuts the first two gates.

    With a GRU's gates shut, its state is the tanh of the input's bias. So that bias moves to a
    second channel, which is 1 on real frames only. Subtracting it in the gaps instead would leave
    a rounding error in the state.
    """
    matrix, bias = weights.i2h_weight, weights.i2h_bias
    shut = np.zeros((len(matrix), 1))
    shut[: 2 * built.hidden_size] = SHUT
    columns = [matrix, nd.array(shut, matrix.context, matrix.dtype)]
    if built.mode == "gru":
        columns.append(bias.reshape((-1, 1)))
        bias = nd.zeros(bias.shape, bias.context, bias.dtype)
    return weights._replace(i2h_weight=nd.concat(*columns, dim=1), i2h_bias=bias)


def _largest(array: nd.NDArray) -> float:
    """The largest absolute value, or NaN if one is not finite, which ``max`` alone can miss."""
    return float((array.abs().max() + (0 * array).sum()).asscalar())
