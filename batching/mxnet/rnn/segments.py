"""A layer as one call of the fused kernel for each stretch of time in which no item ends.

The state goes from one such segment to the next. For the reverse direction each item is mirrored
within its own length. Nothing is padded, and each item has a row of its own.
"""

from __future__ import annotations

import numpy as np
from mxnet import nd

from ...collate.frames import Frames
from ...collate.packed_order import PackedOrder, Segment
from ...loading.mxnet_private import Layer
from .kernel import State, Weights, for_all_items, joined, move, run_kernel, take


def run_in_segments(
    built: Layer, layers: list[list[Weights]], inputs: nd.NDArray, frames: Frames, state: State
) -> tuple[nd.NDArray, State]:
    """The outputs at the places of the ``inputs``, and the final state."""
    order = PackedOrder.of_lengths(frames.lengths)
    segments = order.segments(call_cost=0)
    items = (-frames.lengths).argsort(kind="stable")[: order.items]
    places = order.places(frames.starts[items], frames.stride)
    values = take(inputs, places)
    initial = [take(part, items, axis=1) for part in state]

    finals: list[State] = []
    for number, layer in enumerate(layers):
        if number and built.dropout:
            values = nd.Dropout(values, p=built.dropout)
        outputs = []
        for is_reverse, weights in enumerate(layer):
            own = [part.slice_axis(0, len(finals), len(finals) + 1) for part in initial]
            sequences = take(values, order.mirrored) if is_reverse else values
            output, final = _run_direction(built, joined([weights]), sequences, own, segments)
            outputs.append(take(output, order.mirrored) if is_reverse else output)
            finals.append(final)
        values = nd.concat(*outputs, dim=1)

    ended = [nd.concat(*parts, dim=0) for parts in zip(*finals, strict=True)]
    padded = move(values, np.arange(order.frames), places, frames.size)
    return padded, for_all_items(ended, items, state)


def _run_direction(
    built: Layer, weights: nd.NDArray, values: nd.NDArray, state: State, segments: list[Segment]
) -> tuple[nd.NDArray, State]:
    """One layer's outputs in one direction, and each item's state after its last segment."""
    # Slicing for each segment would be slow to differentiate.
    ends = np.cumsum([width * rows for width, rows in segments]).tolist()
    pieces = nd.split_v2(values, tuple(ends[:-1])) if len(segments) > 1 else [values]
    outputs, ended = [], []
    for piece, (width, rows) in zip(pieces, segments, strict=True):
        if rows < state[0].shape[1]:
            ended.append([part.slice_axis(1, rows, None) for part in state])
            state = [part.slice_axis(1, 0, rows) for part in state]
        output, state = run_kernel(built, weights, piece.reshape((width, rows, -1)), state)
        outputs.append(output.reshape((width * rows, -1)))
    final = [nd.concat(*parts, dim=1) for parts in zip(state, *reversed(ended), strict=True)]
    return nd.concat(*outputs, dim=0), final
