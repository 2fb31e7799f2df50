"""`run_rnn`: checks a call, takes one of the paths, and gives the outputs the inputs' form."""

from __future__ import annotations

import logging
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from ...collate.frames import Frames, check_features, frames_of
from ...loading.mxnet_private import LAYER_METHODS, Layer, describe
from .kernel import State, for_all_items, move, state_shapes, weights_of
from .rows import gates_stay_shut, quickest_layout, run_in_rows
from .segments import run_in_segments

_log = logging.getLogger("batching.rnn")


def run_rnn(
    rnn: Any, inputs: Any, lengths: Any = None, *, states: Any = None, return_state: bool = False
) -> Any:
    """Run a Gluon recurrent layer over each item of a batch alone, at about the cost of no padding.

    The twin of `batching.torch.run_rnn`, for ``gluon.rnn.LSTM``, ``GRU`` and ``RNN``. ``inputs``
    is padded on the right, in the layer's ``layout``, or it is rows and ``lengths`` their packing.
    ``states`` is each item's initial state. Like the final one, it is the layer's own list, ``[h]``
    or ``[h, c]``. It needs the lengths' values, so call it from a ``Block``, not from a hybridized
    one.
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
    built = describe(rnn)
    frames = frames_of(inputs.shape, _as_integers(lengths), built.layout == "NTC", "layout='NTC'")
    state = _checked_state(built, states, len(frames.lengths), inputs)

    flat = inputs.as_nd_ndarray().reshape((-1, inputs.shape[2]))
    reason = _slow_path_reason(rnn, frames)
    if reason:
        _log.debug("run_rnn took the slow path, item by item: %s", reason)
        outputs, final = _run_singly(rnn, flat, frames, state)
    else:
        has_state = states is not None or return_state
        outputs, final = _run_fused(rnn, flat, frames, state, has_state)

    outputs = _as_users(outputs.reshape((*inputs.shape[:2], outputs.shape[1])))
    if return_state:
        return outputs, [_as_users(part) for part in final]
    return outputs


def _as_integers(lengths: Any) -> Any:
    """MXNet's own operators take lengths as float32 arrays, so whole numbers in one will do."""
    if not isinstance(lengths, nd.NDArray):
        return lengths
    values = lengths.asnumpy()
    if values.dtype.kind != "f" or not np.isfinite(values).all() or (values % 1).any():
        return values
    return values.astype(np.int64)


def _checked_state(built: Layer, states: Any, items: int, inputs: Any) -> State:
    """The initial state, or zeros if there is none."""
    shapes = state_shapes(built, built.layers * built.directions, items)
    if states is None:
        return [nd.zeros(shape, inputs.context, inputs.dtype) for shape in shapes]
    parts = list(states) if isinstance(states, list | tuple) else [states]
    if not all(isinstance(part, nd.NDArray) for part in parts):
        raise TypeError("states must be a list of NDArrays, such as the layer's begin_state gives")
    if [part.shape for part in parts] != shapes:
        raise ValueError(
            f"states must have the shapes {shapes}, each (layers * directions, items, units) "
            f"whatever the layer's layout; got {[part.shape for part in parts]}"
        )
    for part in parts:
        if (part.dtype, part.context) != (inputs.dtype, inputs.context):
            raise ValueError(
                f"states is {np.dtype(part.dtype)} on {part.context}, but inputs is "
                f"{np.dtype(inputs.dtype)} on {inputs.context}"
            )
    return [part.as_nd_ndarray() for part in parts]


def _slow_path_reason(rnn: Any, frames: Frames) -> str | None:
    """Why the kernel on the layer's weights might not give what calling the layer does."""
    for name in LAYER_METHODS:
        if name in vars(rnn) or getattr(type(rnn), name) is not getattr(gluon.rnn.LSTM, name):
            return f"the layer has a {name} of its own"
    if describe(rnn).has_hooks:
        return "the layer has a hook"
    if not frames.lengths.any():
        return "there are no frames"
    return None


def _run_singly(rnn: Any, inputs: Any, frames: Frames, state: State) -> tuple[Any, State]:
    """One call of the layer itself for each item."""
    places = frames.places()
    items = np.flatnonzero(frames.lengths)
    parts = np.split(places, frames.lengths[items].cumsum()[:-1])
    outputs, finals = [], []
    # If all items are empty, one frame of zeros still gives the weights gradients.
    for item, part in zip(items.tolist() or [0], parts, strict=True):
        sequence = move(inputs, part, np.arange(len(part)), max(1, len(part)))
        output, final = _call(rnn, sequence, [each[:, item : item + 1] for each in state])
        outputs.append(output.as_nd_ndarray().reshape((len(sequence), -1)))
        finals.append([each.as_nd_ndarray() for each in final])
    joined = move(nd.concat(*outputs, dim=0), np.arange(len(places)), places, frames.size)
    ended = [nd.concat(*parts, dim=1) for parts in zip(*finals, strict=True)]
    return joined, for_all_items(ended, items, state)


def _call(rnn: Any, sequence: Any, state: State) -> tuple[Any, State]:
    """The layer's own outputs and final state for one item of (time, features)."""
    built = describe(rnn)
    batch = _as_users(sequence.expand_dims(built.layout.find("N")))
    arguments = [batch, [_as_users(part) for part in state]]
    if built.takes_lengths:
        arguments.append(_as_users(nd.array([len(sequence)], sequence.context, "int32")))
    return rnn(*arguments)


def _run_fused(
    rnn: Any, inputs: Any, frames: Frames, state: State, has_state: bool
) -> tuple[Any, State]:
    """Rows are quicker than segments, but they have no state for each item."""
    if rnn.l0_i2h_weight.shape[1] <= 0:  # without input_size, the first call makes the weights
        with autograd.pause():
            _call(rnn, nd.zeros_like(inputs[:1]), [part[:, :1] for part in state])
    built = describe(rnn)
    layers = weights_of(rnn, built, inputs.context)
    if has_state or not gates_stay_shut(built, layers, inputs, frames):
        _log.debug("run_rnn took the fast path, in segments")
        return run_in_segments(built, layers, inputs, frames, state)
    layout = quickest_layout(frames.lengths, inputs.context.device_type)
    _log.debug("run_rnn took the fast path, in %d rows of %d frames", layout.rows, layout.width)
    return run_in_rows(built, layers, inputs, frames, layout), []


def _as_users(array: Any) -> Any:
    """An NDArray as the kind of array that Gluon is set to use."""
    return array.as_np_ndarray() if mx.util.is_np_array() else array
