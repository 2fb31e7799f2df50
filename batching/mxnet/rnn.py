"""`run_rnn` for Gluon's layers. ``batching/torch/rnn/fused.py`` explains the method."""

from __future__ import annotations

import logging
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from ..collate.frames import Frames, check_features, frames_of
from ..collate.rows import SHUT, Layout, cheapest_layout
from ..core.arrays import Indices
from ..loading.mxnet_private import LAYER_METHODS, Layer, describe

_log = logging.getLogger("batching.rnn")


class _Weights(NamedTuple):
    """The weights of one layer in one direction, under Gluon's names."""

    i2h_weight: Any
    h2h_weight: Any
    h2r_weight: Any  # None without a projection
    i2h_bias: Any
    h2h_bias: Any


def run_rnn(rnn: Any, inputs: Any, lengths: Any = None, *, return_state: bool = False) -> Any:
    """Run a Gluon recurrent layer over each item of a batch alone, at about the cost of no padding.

    The twin of `batching.torch.run_rnn`, for ``gluon.rnn.LSTM``, ``GRU`` and ``RNN``. ``inputs``
    is padded on the right, in the layer's ``layout``, or it is rows and ``lengths`` their packing.
    The state is the layer's own list: ``[h_n]``, or ``[h_n, c_n]``. It needs the lengths' values,
    so call it from a ``Block``, not from a hybridized one.
    """
    if not isinstance(rnn, gluon.rnn.LSTM | gluon.rnn.GRU | gluon.rnn.RNN):
        raise TypeError(f"rnn must be a gluon.rnn.LSTM, GRU or RNN, got {type(rnn).__name__}")
    if not isinstance(inputs, nd.NDArray):
        raise TypeError(
            f"inputs must be an NDArray, got {type(inputs).__name__}: a symbol has no lengths, so "
            "do not hybridize the block that calls run_rnn"
        )
    check_features(inputs.shape, 3, max(0, rnn.l0_i2h_weight.shape[1]))
    if np.dtype(inputs.dtype) != np.dtype(rnn.l0_i2h_weight.dtype):
        raise ValueError(
            f"inputs is {np.dtype(inputs.dtype)}, but the layer's weights are "
            f"{np.dtype(rnn.l0_i2h_weight.dtype)}"
        )
    frames = frames_of(inputs.shape, lengths, describe(rnn).layout == "NTC", "layout='NTC'")

    flat = inputs.as_nd_ndarray().reshape((-1, inputs.shape[2]))
    doubt = _doubt_about(rnn, return_state)
    if doubt:
        _log.debug("run_rnn took the slow path, item by item: %s", doubt)
        outputs, state = _run_singly(rnn, flat, frames)
    else:
        layout = cheapest_layout(frames.lengths, gap=1)
        layout = layout._replace(width=max(1, layout.width))  # there are no empty arrays
        _log.debug("run_rnn took the fast path, in %d rows of %d frames", layout.rows, layout.width)
        outputs, state = _run_in_rows(rnn, flat, frames, layout, return_state)

    outputs = _as_users(outputs.reshape((*inputs.shape[:2], outputs.shape[1])))
    if return_state:
        return outputs, [_as_users(part) for part in state]
    return outputs


def _doubt_about(rnn: Any, return_state: bool) -> str | None:
    """Why running the stock kernel in rows might not give what calling the layer does."""
    if not isinstance(rnn, gluon.rnn.LSTM | gluon.rnn.GRU):
        return "a plain RNN has no gates to shut"
    for name in LAYER_METHODS:
        if name in vars(rnn) or getattr(type(rnn), name) is not getattr(gluon.rnn.LSTM, name):
            return f"the layer has a {name} of its own"
    built = describe(rnn)
    if built.has_hooks:
        return "the layer has a hook"
    if built.clip_min is not None and built.clip_max is not None:
        if not built.clip_min <= 0 <= built.clip_max:
            return "the layer's clipping keeps the cell from zero"
        if return_state:
            return "a clipped cell does not follow from the outputs"
    return None


def _run_singly(rnn: Any, inputs: Any, frames: Frames) -> tuple[Any, list[Any]]:
    """One call of the layer itself for each item."""
    places = frames.places()
    items = np.flatnonzero(frames.lengths)
    parts = np.split(places, frames.lengths[items].cumsum()[:-1])
    outputs, states = [], []
    for part in parts:
        # If all items are empty, one frame of zeros still gives the weights gradients.
        sequence = _move(inputs, part, np.arange(len(part)), max(1, len(part)))
        output, state = _call(rnn, sequence)
        outputs.append(output.as_nd_ndarray().reshape((len(sequence), -1)))
        states.append([each.as_nd_ndarray().swapaxes(0, 1) for each in state])

    def for_all_items(parts: tuple[Any, ...]) -> Any:
        joined = nd.concat(*parts, dim=0)
        return _move(joined, np.arange(len(items)), items, len(frames.lengths)).swapaxes(0, 1)

    joined = _move(nd.concat(*outputs, dim=0), np.arange(len(places)), places, frames.size)
    return joined, [for_all_items(parts) for parts in zip(*states, strict=True)]


def _call(rnn: Any, sequence: Any) -> tuple[Any, list[Any]]:
    """The layer's own outputs and state for one item of (time, features)."""
    built = describe(rnn)
    where = {"ctx": sequence.context, "dtype": sequence.dtype}
    arguments = [
        _as_users(sequence.expand_dims(built.layout.find("N"))),
        rnn.begin_state(1, **where),
    ]
    if built.takes_lengths:
        arguments.append(_as_users(nd.array([len(sequence)], sequence.context, "int32")))
    return rnn(*arguments)


def _run_in_rows(
    rnn: Any, inputs: Any, frames: Frames, layout: Layout, return_state: bool
) -> tuple[Any, list[Any]]:
    if rnn.l0_i2h_weight.shape[1] <= 0:  # without input_size, the first call makes the weights
        with autograd.pause():
            _call(rnn, nd.zeros((1, inputs.shape[1]), inputs.context, inputs.dtype))
    in_rows = Frames.time_first(layout, frames.lengths)
    input_places = frames.places()
    row_places = in_rows.places()
    values = _move(inputs, input_places, row_places, in_rows.size)
    values = values.reshape((layout.width, layout.rows, -1))
    is_gap = np.ones((in_rows.size, 1))
    is_gap[row_places] = 0
    gaps = nd.array(is_gap.reshape(layout.width, layout.rows, 1), inputs.context, inputs.dtype)

    built = describe(rnn)
    hidden_states, cell_states = [], []
    for layer in range(built.layers):
        if layer and built.dropout:
            values = nd.Dropout(values, p=built.dropout)
        sides = "lr"[: built.directions]
        weights = [_weights_of(rnn, f"{side}{layer}", inputs.context) for side in sides]
        outputs = _run_layer(built, weights, values, gaps)
        for reverse, own in enumerate(weights if return_state else ()):
            size = outputs.shape[2] // built.directions
            half = outputs.slice_axis(axis=2, begin=reverse * size, end=(reverse + 1) * size)
            items, places = in_rows.ends(bool(reverse))
            hidden_states.append(
                _move(half.reshape((-1, size)), places, items, len(frames.lengths))
            )
            if built.mode == "lstm":
                cell_states.append(_final_cell(own, values, half, in_rows, bool(reverse)))
        values = outputs

    outputs = _move(values.reshape((in_rows.size, -1)), row_places, input_places, frames.size)
    return outputs, [nd.stack(*parts) for parts in (hidden_states, cell_states) if parts]


def _weights_of(rnn: Any, prefix: str, device: Any) -> _Weights:
    parameters = (getattr(rnn, f"{prefix}_{name}", None) for name in _Weights._fields)
    return _Weights._make(each and each.data(device).as_nd_ndarray() for each in parameters)


def _run_layer(built: Layer, weights: list[_Weights], values: Any, gaps: Any) -> Any:
    """One layer, with the channel that shuts its first two gates in the gaps."""
    hidden, rows = built.hidden_size, values.shape[1]
    shut = np.zeros((built.gates * hidden, 1))
    shut[: 2 * hidden] = SHUT
    column = nd.array(shut, values.context, values.dtype)

    channels = [values, gaps]
    matrices, biases = [], []
    if built.mode == "gru":  # its input bias moves to a channel that is 1 on real frames only
        channels.append(1 - gaps)
    for own in weights:
        columns, bias = [own.i2h_weight, column], own.i2h_bias
        if built.mode == "gru":
            columns.append(bias.reshape((-1, 1)))
            bias = nd.zeros(bias.shape, bias.context, bias.dtype)
        matrices += [nd.concat(*columns, dim=1), own.h2h_weight, own.h2r_weight]
        biases += [bias, own.h2h_bias]

    flat = [each.reshape((-1,)) for each in matrices + biases if each is not None]
    sizes = [built.projection_size or hidden, hidden] if built.mode == "lstm" else [hidden]
    state = [
        nd.zeros((built.directions, rows, size), values.context, values.dtype) for size in sizes
    ]
    return nd.RNN(
        nd.concat(*channels, dim=2),
        nd.concat(*flat, dim=0),
        *state,
        mode=built.mode,
        state_size=hidden,
        projection_size=built.projection_size,
        num_layers=1,
        bidirectional=built.directions == 2,
        state_outputs=True,  # as Gluon calls it
        lstm_state_clip_min=built.clip_min,
        lstm_state_clip_max=built.clip_max,
        lstm_state_clip_nan=built.clip_nan,
    )[0]


def _final_cell(weights: _Weights, inputs: Any, outputs: Any, frames: Frames, reverse: bool) -> Any:
    """``c_n``: the sum of what each frame adds, times the forget gates of those read after it."""
    # Work out the gates again, from each frame's input and the output before it.
    zeros = nd.zeros((1, *outputs.shape[1:]), outputs.context, outputs.dtype)
    first = 2 if reverse else 0
    earlier = nd.concat(zeros, outputs, zeros, dim=0)
    earlier = earlier.slice_axis(axis=0, begin=first, end=first + len(outputs))
    gates = nd.FullyConnected(
        nd.concat(inputs, earlier, dim=2).reshape((frames.size, -1)),
        nd.concat(weights.i2h_weight, weights.h2h_weight, dim=1),
        weights.i2h_bias + weights.h2h_bias,
        num_hidden=len(weights.i2h_bias),
    )
    input_gate, forget_gate, candidate, _ = nd.split(gates, 4, axis=1)

    # In a table of one row an item, the frame that is read last comes first.
    owners, frames_after = frames.frames_read_after(reverse)
    shape = (len(frames.lengths), len(frames.steps) + 1, -1)
    cells = owners * shape[1] + frames_after

    def table(values: Any, shift: int) -> Any:
        return _move(values, frames.places(), cells + shift, shape[0] * shape[1]).reshape(shape)

    log_forget = -nd.Activation(-forget_gate, "softrelu")
    kept = nd.exp(nd.cumsum(table(log_forget, 1), axis=1))
    return (table(input_gate.sigmoid() * candidate.tanh(), 0) * kept).sum(axis=1)


def _move(frames: Any, sources: Indices, targets: Indices, size: int) -> Any:
    """``size`` frames: those at the ``sources`` go to the ``targets``, and the rest are zeros."""
    zeros = nd.zeros((1, *frames.shape[1:]), frames.context, frames.dtype)
    indices = np.full(size, len(frames))
    indices[targets] = sources
    return nd.take(nd.concat(frames, zeros, dim=0), nd.array(indices, frames.context, "int32"))


def _as_users(array: Any) -> Any:
    """An NDArray as the kind of array that Gluon is set to use."""
    return array.as_np_ndarray() if mx.util.is_np_array() else array
