"""The slow path, which calls the layer itself: on a ``PackedSequence``, or on each item."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from ...collate.packed_order import PackedOrder
from .arguments import as_layer_state, computing_type, parts_of
from .fast import log
from .kernel import State
from .moving import upload


def run_layer_itself(
    call: Callable[..., Any],
    layer: Any,
    reason: str,
    order: PackedOrder,
    frames: Tensor,
    state: State | None,
) -> tuple[Tensor, State]:
    """The outputs and the final state of ``call``, which is the ``layer`` or a wrapper of it."""
    if frames.is_cpu and isinstance(layer, nn.LSTM):
        # For float32 inputs PyTorch may pick oneDNN, even where that lacks autocast's type.
        frames = frames.to(computing_type(frames))
    try:
        packed = PackedSequence(frames, torch.from_numpy(order.batch_sizes))
        outputs, final = call_on_packed(call, packed, state)
    except (TypeError, AttributeError) as error:  # its own code takes the input for a tensor
        log.debug("run_rnn took the slow path, item by item: %s, and raised %r", reason, error)
        return _run_singly(call, order, frames, state, layer.batch_first)
    log.debug("run_rnn took the slow path, with a PackedSequence: %s", reason)
    return outputs.data, final


def run_traced(
    call: Any, inputs: Tensor, lengths: Tensor, state: State | None, batch_first: bool
) -> tuple[Tensor, State]:
    """A padded batch in tensor operations alone, so that a trace takes other lengths too."""
    # An empty item runs on one frame of zeros, and its results are put back.
    empty = (lengths == 0).to(inputs.device)
    empty_items = empty[:, None, None] if batch_first else empty[None, :, None]
    inputs = inputs.masked_fill(empty_items, 0)
    packed = pack_padded_sequence(inputs, lengths.clamp(min=1).cpu(), batch_first, False)
    outputs, final = call_on_packed(call, packed, state)
    width = inputs.size(1 if batch_first else 0)
    padded, _ = pad_packed_sequence(outputs, batch_first, total_length=width)
    pairs = zip(state or map(torch.zeros_like, final), final, strict=True)
    final = tuple(torch.where(empty[None, :, None], first, last) for first, last in pairs)
    return padded.masked_fill(empty_items, 0), final


def _run_singly(
    call: Callable[..., Any],
    order: PackedOrder,
    frames: Tensor,
    state: State | None,
    batch_first: bool,
) -> tuple[Tensor, State]:
    """One call for each item, for a layer that takes tensors only."""
    sorting = order.ranks.argsort(kind="stable")
    by_item, by_time = upload(frames.device, sorting, sorting.argsort())
    outputs, finals = [], []
    for rank, item in enumerate(frames.index_select(0, by_item).split(order.lengths.tolist())):
        own = None if state is None else tuple(part[:, [rank]] for part in state)
        output, final = _call(call, item.unsqueeze(0 if batch_first else 1), own)
        outputs.append(output.flatten(0, 1))
        finals.append(parts_of(final))
    joined = tuple(torch.cat(parts, dim=1) for parts in zip(*finals, strict=True))
    return torch.cat(outputs).index_select(0, by_time), joined


def call_on_packed(
    call: Callable[..., Any], packed: PackedSequence, state: State | None
) -> tuple[PackedSequence, State]:
    """The layer's results, if they are what a recurrent layer gives for a ``PackedSequence``."""
    results = _call(call, packed, state)
    if len(results) != 2 or not isinstance(results[0], PackedSequence):
        raise TypeError(f"{type(call).__name__} does not return a PackedSequence and a state")
    return results[0], parts_of(results[1])


def _call(call: Callable[..., Any], inputs: Any, state: State | None) -> Any:
    # A forward of the user's own may have no parameter for a state.
    return call(inputs) if state is None else call(inputs, as_layer_state(state))
