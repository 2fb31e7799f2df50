"""Running a plain LSTM or GRU by the path that was chosen."""

from __future__ import annotations

import logging
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...collate.packed_order import PackedOrder
from ...collate.rows import Layout
from . import private
from .arguments import computing_type, is_autocast
from .batches import Batch
from .costs import Path, Sizes
from .kernel import State, Weights, run_kernel, weights_of, zero_state
from .paths import quickest_layout
from .rows import gates_stay_shut, places_in_rows, run_in_rows
from .scan import run_scan
from .segments import run_in_segments

log = logging.getLogger("batching.rnn")


def run_path(
    rnn: nn.RNNBase, path: Path, batch: Batch, state: State | None, return_state: bool
) -> tuple[Any, State]:
    """The outputs in the batch's form, and the final state if that is wanted."""
    layer = _Layer(rnn, batch.order, return_state)
    if path is Path.ROWS:
        layout = quickest_layout(rnn, batch.inputs, batch.order)
        places = places_in_rows(layout, batch.order)
        return batch.run(partial(layer.in_rows, layout), None, False, [places])
    if path is Path.SEGMENTS:
        return batch.run(layer.in_segments, state, return_state)
    return batch.run(partial(layer.without_padding, path), state, return_state)


class _Layer:
    """One call of a layer. Each method goes from packed frames and a state to the results."""

    def __init__(self, rnn: nn.RNNBase, order: PackedOrder, return_state: bool) -> None:
        self._rnn = rnn
        self._order = order
        self._return_state = return_state
        self._weights = weights_of(rnn)
        self._dropout = float(rnn.dropout) if rnn.training and rnn.num_layers > 1 else 0.0

    def without_padding(
        self, path: Path, frames: Tensor, state: State | None
    ) -> tuple[Tensor, State]:
        log.debug("run_rnn took the fast path, with %s", path.value)
        run = run_scan if path is Path.SCAN else _run_stock_kernel
        initial = state or zero_state(self._rnn, self._order.items, frames)
        outputs, final = run(self._weights, frames, initial, self._order, self._dropout)
        return _in_stock_type(outputs, final, frames, state)

    def in_segments(self, frames: Tensor, state: State | None) -> tuple[Tensor, State]:
        if self._return_state and not gates_stay_shut(self._weights):
            return self._without_gates(frames, state)
        segments = Sizes.of(self._rnn).segments(self._order)
        log.debug("run_rnn took the fast path, in %d segments", len(segments))
        dtype = computing_type(frames)
        initial = state or zero_state(self._rnn, self._order.items, frames)
        outputs, final = run_in_segments(
            self._weights,
            frames.to(dtype),
            tuple(part.to(dtype) for part in initial),
            self._order,
            self._dropout,
            segments,
            self._return_state,
        )
        return _in_stock_type(outputs, final, frames, state)

    def in_rows(
        self, layout: Layout, frames: Tensor, state: None, places: Tensor
    ) -> tuple[Tensor, State]:
        cast = frames.to(computing_type(frames))
        if not gates_stay_shut(self._weights, cast):
            return self._without_gates(frames, state)
        log.debug("run_rnn took the fast path, in %d rows of %d frames", layout.rows, layout.width)
        outputs = run_in_rows(self._weights, cast, self._order, layout, places, self._dropout)
        return _in_stock_type(outputs, (), frames, state)

    def _without_gates(self, frames: Tensor, state: State | None) -> tuple[Tensor, State]:
        log.debug("a weight or an input is too large, or not finite, for gates to be shut")
        return self.without_padding(Path.SCAN if frames.is_cpu else Path.KERNEL, frames, state)


def _run_stock_kernel(
    layers: list[list[Weights]], frames: Tensor, state: State, order: PackedOrder, dropout: float
) -> tuple[Tensor, State]:
    """Without gradients, inference mode saves the kernel's loop about what our checks cost."""
    is_plain = frames.is_cpu and type(frames) is Tensor and not is_autocast(frames)
    if torch.is_grad_enabled() or not is_plain or private.is_transforming():
        return run_kernel(layers, frames, state, order, dropout)
    with torch.inference_mode():
        outputs, final = run_kernel(layers, frames, state, order, dropout)
    # Autograd would refuse the tensors of that mode, such as a frozen encoder's outputs.
    return outputs.clone(), tuple(part.clone() for part in final)


def _in_stock_type(
    outputs: Tensor, final: State, frames: Tensor, state: State | None
) -> tuple[Tensor, State]:
    """On a CPU, the stock results for a ``PackedSequence`` keep their type under autocast."""
    dtype = frames.dtype if state is None else torch.promote_types(frames.dtype, state[0].dtype)
    if not frames.is_cpu or outputs.dtype == dtype:
        return outputs, final
    return outputs.to(dtype), tuple(part.to(dtype) for part in final)
