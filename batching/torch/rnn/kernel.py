"""Calling PyTorch's LSTM and GRU kernels on a layer's weights, from the zero state."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

# Widened weights are new in each call, so cuDNN's advice to flatten them cannot be followed.
warnings.filterwarnings("ignore", "RNN module weights are not part of", module=__name__)


class Weights(NamedTuple):
    """The weights of one layer in one direction, in the kernel's order; ``None`` if absent."""

    weight_ih: Tensor
    weight_hh: Tensor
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
    return Weights(
        getattr(rnn, "weight_ih" + suffix),
        getattr(rnn, "weight_hh" + suffix),
        getattr(rnn, "bias_ih" + suffix) if rnn.bias else None,
        getattr(rnn, "bias_hh" + suffix) if rnn.bias else None,
        getattr(rnn, "weight_hr" + suffix) if rnn.proj_size else None,
    )


def run_kernel(
    rnn: nn.RNNBase, layers: list[list[Weights]], inputs: Tensor, batch_sizes: Tensor | None = None
) -> tuple[Tensor, Any]:
    """The outputs and the final state of some layers.

    The ``inputs`` are (time, rows, features), or the data of a ``PackedSequence``.
    """
    rows = inputs.shape[1] if batch_sizes is None else int(batch_sizes[0])
    count = len(layers) * len(layers[0])
    state: Any = inputs.new_zeros(count, rows, rnn.proj_size or rnn.hidden_size)
    kernel: Any = torch.gru
    if isinstance(rnn, nn.LSTM):
        kernel = torch.lstm
        state = (state, inputs.new_zeros(count, rows, rnn.hidden_size))

    weights = [each for layer in layers for own in layer for each in own if each is not None]
    dropout = float(rnn.dropout) if rnn.training and len(layers) > 1 else 0.0
    train = rnn.training or torch.is_grad_enabled()  # or cuDNN keeps nothing for the backward pass
    options = (weights, rnn.bias, len(layers), dropout, train, rnn.bidirectional)
    if batch_sizes is None:
        results = kernel(inputs, state, *options, False)
    else:
        results = kernel(inputs, batch_sizes, state, *options)
    return results[0], results[1:] if kernel is torch.lstm else results[1]


def run_kernel_packed(rnn: nn.RNNBase, packed: PackedSequence) -> tuple[PackedSequence, Any]:
    """What the layer gives for a sorted ``PackedSequence``."""
    data = packed.data
    width = len(packed.batch_sizes)
    rows = int(packed.batch_sizes[0])
    if len(data) == width * rows:  # items of one length make a plain batch, which is quicker
        outputs, state = run_kernel(rnn, weights_of(rnn), data.view(width, rows, -1))
        outputs = outputs.flatten(0, 1)
    else:
        outputs, state = run_kernel(rnn, weights_of(rnn), data, packed.batch_sizes)
    return PackedSequence(outputs, packed.batch_sizes), state
