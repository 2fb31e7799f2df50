"""A layer's weights, calling MXNet's fused kernel on them, and moving frames for it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from mxnet import nd

from ...core.arrays import Indices
from ...loading.mxnet_private import Layer

# The layer's [h] or [h, c]. Each part is (layers * directions, items, units).
State = list[Any]


class Weights(NamedTuple):
    """The weights of one layer in one direction, under Gluon's names."""

    i2h_weight: Any
    h2h_weight: Any
    h2r_weight: Any  # None without a projection
    i2h_bias: Any
    h2h_bias: Any


def weights_of(rnn: Any, built: Layer, device: Any) -> list[list[Weights]]:
    """Each layer's weights, by direction."""

    def read(prefix: str) -> Weights:
        parameters = (getattr(rnn, f"{prefix}_{name}", None) for name in Weights._fields)
        return Weights._make(each and each.data(device).as_nd_ndarray() for each in parameters)

    sides = "lr"[: built.directions]
    return [[read(f"{side}{layer}") for side in sides] for layer in range(built.layers)]


def joined(directions: list[Weights]) -> Any:
    """One layer's weights as the kernel takes them: all matrices, then all biases."""
    matrices = [each for own in directions for each in own[:3] if each is not None]
    biases = [each for own in directions for each in own[3:]]
    return nd.concat(*(each.reshape((-1,)) for each in matrices + biases), dim=0)


def state_shapes(built: Layer, count: int, items: int) -> list[tuple[int, int, int]]:
    """The shape of each part of a state, for ``count`` layers and directions."""
    outputs = (count, items, built.projection_size or built.hidden_size)
    return [outputs, (count, items, built.hidden_size)] if built.mode == "lstm" else [outputs]


def run_kernel(built: Layer, weights: Any, values: Any, state: State) -> tuple[Any, State]:
    """One layer's outputs and final state, for ``values`` of (time, rows, features)."""
    outputs, *final = nd.RNN(
        values,
        weights,
        *state,
        mode=built.mode,
        state_size=built.hidden_size,
        projection_size=built.projection_size,
        num_layers=1,
        bidirectional=len(state[0]) == 2,
        state_outputs=True,
        lstm_state_clip_min=built.clip_min,
        lstm_state_clip_max=built.clip_max,
        lstm_state_clip_nan=built.clip_nan,
    )
    return outputs, final


def move(frames: Any, sources: Indices, targets: Indices, size: int) -> Any:
    """``size`` frames: those at the ``sources`` go to the ``targets``, and the rest are zeros."""
    zeros = nd.zeros((1, *frames.shape[1:]), frames.context, frames.dtype)
    indices = np.full(size, len(frames))
    indices[targets] = sources
    return take(nd.concat(frames, zeros, dim=0), indices)


def take(array: Any, indices: Indices, axis: int = 0) -> Any:
    """The array's entries at some indices along an axis."""
    return nd.take(array, nd.array(indices, array.context, "int32"), axis=axis)


def for_all_items(final: State, items: Indices, initial: State) -> State:
    """The final states of some ``items``, each at its number. The others keep the initial state."""
    count = initial[0].shape[1]
    sources = np.arange(count)
    sources[items] = count + np.arange(len(items))
    pairs = zip(initial, final, strict=True)
    return [take(nd.concat(*pair, dim=1), sources, axis=1) for pair in pairs]
