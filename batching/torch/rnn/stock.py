"""The exact paths that do not touch the layer: a ``PackedSequence``, or one item at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from ...collate.frames import Frames
from ...core.arrays import Indices
from .moving import pick, spread


def run_packed(
    run: Callable[[PackedSequence], Any], inputs: Tensor, frames: Frames, return_state: bool
) -> tuple[Tensor, Any]:
    """One call of ``run`` on a ``PackedSequence`` of the items that are not empty."""
    # It holds all first frames, longest item first, then all second ones, and so on.
    order = (-frames.lengths).argsort(kind="stable")
    is_real = np.arange(len(frames.steps))[:, None] < frames.lengths[order]
    places = (frames.steps[:, None] + frames.starts[order])[is_real]
    batch_sizes = torch.from_numpy(is_real.sum(axis=1))
    data = pick(inputs, places)

    if len(places):
        outputs, state = run(PackedSequence(data, batch_sizes))
        data = outputs.data
    else:  # one frame of zeros, whose results are dropped, still gives the weights gradients
        outputs, state = run(PackedSequence(spread(data, places, 1), torch.tensor([1])))
        data = outputs.data[:0]

    outputs = spread(data, places, frames.size)
    if not return_state:
        return outputs, None
    items = order[: np.count_nonzero(frames.lengths)]
    if 0 < len(items) == len(order):
        return outputs, unsorted(state, torch.from_numpy(order.argsort()))
    return outputs, map_state(lambda part: _for_all_items(part, items, len(order)), state)


def run_singly(
    rnn: nn.Module, inputs: Tensor, frames: Frames, batch_first: bool
) -> tuple[Tensor, Any]:
    """One call for each item, for a layer that takes tensors only."""
    items = np.flatnonzero(frames.lengths)
    places = frames.places()
    real = pick(inputs, places)
    sequences = list(real.split(frames.lengths[items].tolist())) if len(items) else []
    if not sequences:
        sequences = [spread(real, places, 1)]  # its results are dropped

    results = [rnn(sequence.unsqueeze(0 if batch_first else 1)) for sequence in sequences]
    outputs = torch.cat([output.flatten(0, 1) for output, _ in results])[: len(real)]

    def join(*parts: Tensor) -> Tensor:
        return _for_all_items(torch.cat(parts, dim=1), items, len(frames.lengths))

    states = [state for _, state in results]
    return spread(outputs, places, frames.size), map_state(join, *states)


def run_traced(
    rnn: nn.Module, inputs: Tensor, lengths: Tensor, batch_first: bool
) -> tuple[Tensor, Any]:
    """A padded batch in tensor operations alone, so that a trace takes other lengths too."""
    # An empty item runs on one frame of zeros, and its results are cleared.
    empty = (lengths == 0).to(inputs.device)
    empty_items = empty[:, None, None] if batch_first else empty[None, :, None]
    inputs = inputs.masked_fill(empty_items, 0)
    packed = pack_padded_sequence(inputs, lengths.clamp(min=1).cpu(), batch_first, False)
    outputs, state = call_on_packed(rnn, packed)
    width = inputs.size(1 if batch_first else 0)
    padded, _ = pad_packed_sequence(outputs, batch_first, total_length=width)
    state = map_state(lambda part: part.masked_fill(empty[None, :, None], 0), state)
    return padded.masked_fill(empty_items, 0), state


def call_on_packed(rnn: nn.Module, packed: PackedSequence) -> tuple[PackedSequence, Any]:
    """The layer's results, if they are what a recurrent layer gives for a ``PackedSequence``."""
    results = rnn(packed)
    if len(results) != 2 or not isinstance(results[0], PackedSequence):
        raise TypeError(f"{type(rnn).__name__} does not return a PackedSequence and a state")
    return results


def unsorted(state: Any, ranks: Tensor | None) -> Any:
    """The state of items that ran from long to short, in the batch's order again."""
    if ranks is None:
        return state
    return map_state(lambda part: part.index_select(1, ranks.to(part.device)), state)


def map_state(function: Callable[..., Tensor], *states: Any) -> Any:
    """Apply a function to ``h_n``, or to each of ``(h_n, c_n)``, of one or more states."""
    if isinstance(states[0], Tensor):
        return function(*states)
    return tuple(function(*parts) for parts in zip(*states, strict=True))


def _for_all_items(state: Tensor, items: Indices, count: int) -> Tensor:
    """The states of some ``items``, each at its number, with zeros for the others."""
    return spread(state.narrow(1, 0, len(items)), items, count, axis=1)
