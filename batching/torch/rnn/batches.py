"""The forms in which a batch comes. Each hands its frames over packed, and takes the results."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from ...collate.frames import Frames
from ...collate.packed_order import PackedOrder
from ...core.arrays import Indices
from .arguments import checked_batch_sizes
from .kernel import State
from .moving import spread, upload

# From packed frames and their initial state to outputs and final state, with the items by rank.
# Any indices that were given to `run` follow as arguments, on the frames' device.
Run = Callable[..., tuple[Tensor, State]]


class SequenceBatch:
    """A ``PackedSequence``."""

    def __init__(self, packed: PackedSequence) -> None:
        self._packed = packed
        self.inputs = packed.data
        self.order = PackedOrder(checked_batch_sizes(packed))
        self.items = self.order.items

    def run(
        self, run: Run, state: State | None, return_state: bool, indices: Sequence[Indices] = ()
    ) -> tuple[PackedSequence, State]:
        """The outputs in the batch's form, and the final state if that is wanted."""
        frames, batch_sizes, by_rank, ranks = self._packed
        if state is not None:
            state = _reordered(state, by_rank)
        outputs, final = run(frames, state, *upload(frames.device, *indices))
        packed = PackedSequence(outputs, batch_sizes, by_rank, ranks)
        return packed, _reordered(final, ranks) if return_state else ()


class PaddedBatch:
    """A padded batch, or the rows of `pack_collate`. Its order leaves out the empty items."""

    def __init__(self, inputs: Tensor, frames: Frames) -> None:
        self.inputs = inputs
        self._frames = frames
        self._real = int(np.count_nonzero(frames.lengths))
        # Without any frame, one of zeros runs and is dropped. That gives the weights gradients.
        self.order = PackedOrder.of_lengths(frames.lengths if self._real else np.ones(1, np.int64))
        self.items = len(frames.lengths)

    def run(
        self, run: Run, state: State | None, return_state: bool, indices: Sequence[Indices] = ()
    ) -> tuple[Tensor, State]:
        """The outputs in the batch's form, and the final state if that is wanted."""
        places, by_rank, ranks, *others = upload(self.inputs.device, *self._indices(), *indices)
        frames = self.inputs.flatten(0, 1).index_select(0, places)
        if state is not None:
            state = _reordered(state, by_rank)
        if self._real:
            outputs, final = run(frames, state and _first(state, self._real), *others)
        else:
            outputs, final = run(spread(frames, places, 1), state and _blank(state, 1), *others)
            outputs, final = outputs[:0], final and _first(final, 0)

        outputs = spread(outputs, places, self._frames.size)
        outputs = outputs.view(*self.inputs.shape[:2], outputs.shape[1])
        if not return_state:
            return outputs, ()
        if self._real < self.items:  # an empty item keeps its initial state
            pairs = zip(final, state or _blank(final, self.items), strict=True)
            final = tuple(torch.cat([last, first[:, self._real :]], 1) for last, first in pairs)
        return outputs, _reordered(final, ranks)

    def _indices(self) -> tuple[Indices, Indices, Indices]:
        """The place of each packed frame, the item of each rank, and the rank of each item."""
        by_rank = (-self._frames.lengths).argsort(kind="stable")
        places = (
            self.order.places(self._frames.starts[by_rank], self._frames.stride)
            if self._real
            else by_rank[:0]
        )
        return places, by_rank, by_rank.argsort()


Batch = SequenceBatch | PaddedBatch


def _reordered(state: State, indices: Tensor | None) -> State:
    if indices is None:
        return tuple(part.contiguous() for part in state)  # as cuDNN needs it
    return tuple(part.index_select(1, indices) for part in state)


def _first(state: State, items: int) -> State:
    if items == state[0].shape[1]:
        return state
    return tuple(part[:, :items].contiguous() for part in state)


def _blank(state: State, items: int) -> State:
    """The zero state for another number of items."""
    return tuple(part.new_zeros(len(part), items, *part.shape[2:]) for part in state)
