"""A layer's weights, and calling PyTorch's own LSTM and GRU kernels on them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...collate.packed_order import PackedOrder
from . import private

# A GRU's (h,) or an LSTM's (h, c). Each part is (layers * directions, items, units).
State = tuple[Tensor, ...]


class Weights(NamedTuple):
    """The weights of one layer in one direction, in the kernel's order; ``None`` if absent."""

    weight_ih: Any
    weight_hh: Any
    bias_ih: Any
    bias_hh: Any
    weight_hr: Any


def weights_of(rnn: nn.RNNBase) -> list[list[Weights]]:
    """Each layer's weights, by direction.

    They are read by name, since the layer's own flat list is stale under a parametrization.
    """
    suffixes = ("", "_reverse") if rnn.bidirectional else ("",)
    return [
        [_read(rnn, f"_l{layer}{suffix}") for suffix in suffixes] for layer in range(rnn.num_layers)
    ]


def _read(rnn: nn.RNNBase, suffix: str) -> Weights:
    read = private.weight_named
    return Weights(
        read(rnn, "weight_ih" + suffix),
        read(rnn, "weight_hh" + suffix),
        read(rnn, "bias_ih" + suffix) if rnn.bias else None,
        read(rnn, "bias_hh" + suffix) if rnn.bias else None,
        read(rnn, "weight_hr" + suffix) if rnn.proj_size else None,
    )


def flat_weights(layers: list[list[Weights]]) -> list[Tensor]:
    """The weights that are present, as the kernel takes them."""
    return [each for layer in layers for own in layer for each in own if each is not None]


def state_shapes(rnn: nn.RNNBase, items: int) -> list[tuple[int, int, int]]:
    """The shape of each part of the layer's state."""
    count = rnn.num_layers * (2 if rnn.bidirectional else 1)
    if isinstance(rnn, nn.LSTM):
        return [(count, items, rnn.proj_size or rnn.hidden_size), (count, items, rnn.hidden_size)]
    return [(count, items, rnn.hidden_size)]


def zero_state(rnn: nn.RNNBase, items: int, like: Tensor) -> State:
    """The state from which the layer starts if it is given none."""
    return tuple(map(like.new_zeros, state_shapes(rnn, items)))


def run_kernel(
    layers: list[list[Weights]],
    inputs: Tensor,
    state: State,
    order: PackedOrder | None = None,
    dropout: float = 0.0,
) -> tuple[Tensor, State]:
    """The outputs and the final state of some layers.

    The ``inputs`` are (time, rows, features), or packed frames in an ``order``.
    """
    if order is not None and order.is_rectangular:  # a plain batch is quicker
        batch = inputs.unflatten(0, (order.steps, order.items))
        outputs, state = run_kernel(layers, batch, state, dropout=dropout)
        return outputs.flatten(0, 1), state

    is_lstm = len(state) == 2
    kernel: Any = torch.lstm if is_lstm else torch.gru
    sequences = [inputs] if order is None else [inputs, torch.from_numpy(order.batch_sizes)]
    batch_first = [False] if order is None else []
    has_bias = layers[0][0].bias_ih is not None
    train = dropout > 0 or torch.is_grad_enabled()  # or cuDNN keeps nothing for the backward pass
    options = (has_bias, len(layers), dropout, train, len(layers[0]) == 2, *batch_first)
    with nullcontext() if inputs.is_cpu else _without_advice_to_flatten():
        results = kernel(*sequences, state if is_lstm else state[0], flat_weights(layers), *options)
    return results[0], results[1:]


@contextmanager
def _without_advice_to_flatten() -> Iterator[None]:
    """Widened and parametrized weights are new in each call, so cuDNN's advice is of no use."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of")
        yield
