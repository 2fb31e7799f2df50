"""One layer's forward and backward pass, in chunks of time steps that stay in the CPU's cache.

Every frame has four parts, each as wide as the layer has units. The product with the state goes
to the first ones, and the product with the input to the last ones: as many as the layer has gates.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ....collate.packed_order import PackedOrder
from ....core.arrays import Indices
from ..kernel import State, Weights
from . import gru, lstm
from .products import LARGEST_BLOCK, add_weight_gradient, linear


class Chunk(NamedTuple):
    """Some time steps: their own order, their frames' places, and those frames' mirror images."""

    order: PackedOrder
    places: slice
    mirrored: Tensor | None  # for a layer that has a reverse direction

    def frames(self, onward: Tensor, reverse: Tensor) -> list[Tensor]:
        """The chunk's frames for each direction, from an array for each."""
        if self.mirrored is None:
            return [onward[self.places]]
        return [onward[self.places], reverse.index_select(0, self.mirrored)]

    def add_to(self, onward: Tensor, reverse: Tensor, values: Tensor) -> None:
        """The reverse of `frames`: add each direction's values at their frames' own places."""
        onward[self.places].add_(values[0])
        if self.mirrored is not None:
            reverse.index_add_(0, self.mirrored, values[1])


def chunks_of(order: PackedOrder, directions: int) -> list[Chunk]:
    """Chunks that each fill a block of `products`, with few frames over."""
    mirrored = torch.from_numpy(order.mirrored) if directions == 2 else None
    if order.frames < 2 * LARGEST_BLOCK:
        return [Chunk(order, slice(None), mirrored)]
    ends = order.batch_sizes.cumsum()
    chunks = []
    step = start = 0
    while step < order.steps:
        stop = int(ends.searchsorted(start + LARGEST_BLOCK)) + 1
        own = PackedOrder(order.batch_sizes[step:stop])
        places = slice(start, start + own.frames)
        chunks.append(Chunk(own, places, None if mirrored is None else mirrored[places]))
        step, start = stop, places.stop
    return chunks


def forward(
    chunks: list[Chunk], frames: Tensor, weights: Weights, state: State, keep: bool
) -> tuple[Tensor, State, list[list[Tensor]]]:
    """The outputs, the final state, and with ``keep`` what `backward` needs of each chunk."""
    cell = _cell_of(state)
    weights = cell.scaled(weights)
    directions, gates, _ = weights.weight_ih.shape
    joined = frames.new_zeros(len(frames), directions * state[0].shape[2])
    halves = joined.chunk(directions, 1)
    kept = []
    for chunk in chunks:
        order = chunk.order
        parts = frames.new_empty(directions, order.frames, 4 * state[-1].shape[2])
        for side, inputs in enumerate(chunk.frames(frames, frames)):
            bias = None if weights.bias_ih is None else weights.bias_ih[side]
            linear(inputs, weights.weight_ih[side], bias, parts[side, :, -gates:])
        initial = tuple(part[:, : order.items] for part in state)
        states, saved = cell.forward(order, parts, initial, weights)
        chunk.add_to(halves[0], halves[-1], states[0])
        if keep:
            kept.append([initial[0], *states, *saved])
        # Items that ended in earlier chunks keep their state.
        pairs = zip(states, state, strict=True)
        state = tuple(
            torch.cat([_take(new, order.last), old[:, order.items :]], 1) for new, old in pairs
        )
    return joined, state, kept


def backward(
    chunks: list[Chunk],
    kept: list[list[Tensor]],
    frames: Tensor,
    weights: Weights,
    d_joined: Tensor,
    d_final: State,
    wanted: tuple[bool, bool],
) -> tuple[Tensor | None, Weights, State]:
    """The gradients of the frames and the weights, where ``wanted``, and of the initial state."""
    cell = _cell_of(d_final)
    weights = weights._replace(weight_hh=cell.in_parts(weights.weight_hh))
    directions, gates, features = weights.weight_ih.shape
    d_halves = d_joined.chunk(directions, 1)
    d_state = tuple(part.clone(memory_format=torch.contiguous_format) for part in d_final)
    d_frames = frames.new_zeros(frames.shape) if wanted[0] else None
    sums = _WeightGradients(weights, 4 * d_final[-1].shape[2]) if wanted[1] else None

    for chunk, (initial, *tensors) in zip(reversed(chunks), reversed(kept), strict=True):
        order = chunk.order
        states, saved = tensors[: len(d_state)], tensors[len(d_state) :]
        d_outputs = torch.stack(chunk.frames(d_halves[0], d_halves[-1]))
        d_parts = cell.backward(order, states, saved, weights, d_outputs, d_state)
        if d_frames is not None:
            d_inputs = frames.new_empty(directions, order.frames, features)
            for side in range(directions):
                linear(d_parts[side, :, -gates:], weights.weight_ih[side].T, None, d_inputs[side])
            chunk.add_to(d_frames, d_frames, d_inputs)
        if sums is not None:
            previous = _take(states[0], order.previous)
            previous[:, : order.items] = initial
            sums.add_gates(chunk.frames(frames, frames), previous, d_parts)
            if weights.weight_hr is not None:
                sums.add_projection(saved[-1], d_outputs)
    return d_frames, sums.totals(cell) if sums else Weights._make([None] * len(weights)), d_state


class _WeightGradients:
    """The sums over all chunks. They are kept transposed, in which form they add up quicker."""

    def __init__(self, weights: Weights, parts: int) -> None:
        self._gates = weights.weight_ih.shape[1]
        matrices = weights.weight_ih, weights.weight_hh, weights.weight_hr
        zeros: list[Any] = [None if m is None else m.new_zeros(m.mT.shape) for m in matrices]
        self._input, self._state, self._projection = zeros
        self._bias = None
        if weights.bias_ih is not None:
            self._bias = weights.bias_ih.new_zeros(len(weights.bias_ih), parts)

    def add_gates(self, inputs: list[Tensor], previous: Tensor, d_parts: Tensor) -> None:
        for side, own in enumerate(inputs):
            add_weight_gradient(self._input[side], own, d_parts[side, :, -self._gates :])
            add_weight_gradient(self._state[side], previous[side], d_parts[side, :, : self._gates])
        if self._bias is not None:
            self._bias += d_parts.sum(1)

    def add_projection(self, unprojected: Tensor, d_outputs: Tensor) -> None:
        for side, total in enumerate(self._projection):
            add_weight_gradient(total, unprojected[side], d_outputs[side])

    def totals(self, cell: Any) -> Weights:
        bias_ih = bias_hh = None
        if self._bias is not None:
            bias_ih = self._bias[:, -self._gates :].clone()
            bias_hh = cell.in_gates(self._bias[:, : self._gates])
        weight_ih, weight_hh, weight_hr = (
            None if each is None else each.mT.contiguous()
            for each in (self._input, self._state, self._projection)
        )
        return Weights(weight_ih, cell.in_gates(weight_hh), bias_ih, bias_hh, weight_hr)


def _cell_of(state: State) -> Any:
    return lstm if len(state) == 2 else gru


def _take(array: Tensor, places: Indices) -> Tensor:
    """The frames at these places, in each direction."""
    directions, frames, units = array.shape
    # Selecting along the first axis is several times as quick.
    everywhere = (places + frames * np.arange(directions)[:, None]).ravel()
    taken = array.view(-1, units).index_select(0, torch.from_numpy(everywhere))
    return taken.view(directions, -1, units)
