"""The network in MXNet Gluon. An utterance's output depends on neither padding nor batch-mates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import gluon, nd

from batching.mxnet import run_rnn

from .weights import BLOCK_KERNEL, Architecture, Arrays

_LSTM_NAMES = {
    "weight_ih_l0": "l0_i2h_weight",
    "weight_hh_l0": "l0_h2h_weight",
    "bias_ih_l0": "l0_i2h_bias",
    "bias_hh_l0": "l0_h2h_bias",
}
_NORM_NAMES = {"weight": "gamma", "bias": "beta"}
_LINEAR_NAMES = {"weight": "weight", "bias": "bias"}


class Network(gluon.HybridBlock):
    """Optional convolutions, then a BLSTM: the twin of the PyTorch network.

    On the CPU, Gluon's bidirectional LSTM ignores the lengths it is given. So on a padded batch
    each layer is two one-way LSTMs, one of which reads every sequence reversed within its own
    length. In rows, it goes through `run_rnn`.

    Attributes:
        named: The parameters, under PyTorch's names.
    """

    def __init__(self, weights: Arrays, dropout: float = 0.0, device: Any = None) -> None:
        super().__init__()
        self.dropout = dropout
        self.architecture = parts = Architecture.of(weights)
        self.named: dict[str, Any] = {}
        outputs, width = weights["output.weight"].shape

        def add(name: str, layer: Any, names: dict[str, str] = _LINEAR_NAMES) -> None:
            self.register_child(layer, name)
            self.named |= {f"{name}.{ours}": getattr(layer, its) for ours, its in names.items()}

        for number, stride in enumerate(parts.strides):
            shape = {"kernel_size": (stride + 1, 3), "strides": (stride, 2), "padding": 1}
            inputs = parts.channels if number else 1
            add(f"front.{number}", gluon.nn.Conv2D(parts.channels, in_channels=inputs, **shape))
        if parts.projection:
            add("projection", gluon.nn.Dense(width, in_units=parts.projection[0], flatten=False))
        for number in range(parts.blocks):
            shape = {"kernel_size": (BLOCK_KERNEL, 1), "padding": (BLOCK_KERNEL // 2, 0)}
            depthwise = gluon.nn.Conv2D(width, groups=width, in_channels=width, **shape)
            add(f"blocks.{number}.norm", gluon.nn.LayerNorm(in_channels=width), _NORM_NAMES)
            add(f"blocks.{number}.depthwise", depthwise)
            add(f"blocks.{number}.pointwise", gluon.nn.Dense(width, in_units=width, flatten=False))
        for number, (inputs, hidden) in enumerate(parts.layers):
            for direction in ("onward_layers", "backward_layers"):
                add(f"{direction}.{number}", gluon.rnn.LSTM(hidden, input_size=inputs), _LSTM_NAMES)
        for number in range(len(parts.layers) + 1 if parts.normalise else 0):
            add(f"norms.{number}", gluon.nn.LayerNorm(in_channels=width), _NORM_NAMES)
        add("output", gluon.nn.Dense(outputs, in_units=width, flatten=False))
        self.initialize(mx.init.Zero(), device)
        for name, parameter in self.named.items():
            parameter.set_data(nd.array(weights[name]))
        self._both_ways = [self._joined(number) for number in range(len(parts.layers))]

    def hybrid_forward(self, ops: Any, features: Any, frames: Any) -> Any:
        """From features (items, frames, inputs) to logits (frames, items, outputs)."""

        def masked(values: Any) -> Any:
            return ops.SequenceMask(values, frames, use_sequence_length=True, axis=1)

        def reverse(sequences: Any) -> Any:
            return ops.SequenceReverse(sequences, frames, use_sequence_length=True)

        def blstm(number: int, inputs: Any) -> Any:
            onward = self._children[f"onward_layers.{number}"](inputs)
            backward = self._children[f"backward_layers.{number}"](reverse(inputs))
            return ops.concat(onward, reverse(backward), dim=2)

        values = self._convolve(ops, features) if self.architecture.channels else features
        values = self._blocks(ops, values, masked)
        return self._recur(ops, ops.transpose(values, axes=(1, 0, 2)), blstm)

    def in_rows(self, rows: Any, packing: Any) -> Any:
        """From the rows of ``pack_collate`` to logits (frames, items, outputs)."""
        real = packing["segment_ids"].asnumpy() > 0
        mask = nd.array(real[:, :, None], rows.context)

        def blstm(number: int, inputs: Any) -> Any:
            return run_rnn(self._both_ways[number], inputs, packing)

        values = self._convolve(nd, rows, real) if self.architecture.channels else rows
        values = self._blocks(nd, values, lambda values: values * mask)
        logits = self._recur(nd, values, blstm).reshape((-3, 0))

        # CTC takes a column for each item, and reads none beyond that item's end.
        times = np.arange(packing["lengths"].asnumpy().max())[:, None]
        places = nd.array(packing["starts"].asnumpy() + times, rows.context, "int32")
        return nd.take(logits, places, mode="clip")

    def _joined(self, number: int) -> Any:
        """A bidirectional layer on the parameters of two one-way ones."""
        shared = gluon.ParameterDict()
        for side, direction in ("l", "onward_layers"), ("r", "backward_layers"):
            layer = self._children[f"{direction}.{number}"]
            shared.update({side + name[1:]: getattr(layer, name) for name in _LSTM_NAMES.values()})
        inputs, hidden = self.architecture.layers[number]
        return gluon.rnn.LSTM(hidden, input_size=inputs, bidirectional=True, params=shared)

    def _convolve(self, ops: Any, features: Any, real: np.ndarray | None = None) -> Any:
        """``real`` marks the items in rows. Padding needs no mask, as no later frame is read."""
        strides = self.architecture.strides
        # In MXNet's shapes, 0 keeps an axis, -4 splits one, and -3 merges two.
        frames = features.reshape((0, 0, -4, math.prod(strides), -1)).reshape((0, -3, 0))
        planes = ops.relu(self._children["front.0"](frames.expand_dims(axis=1)))
        if real is not None:
            # The bias has filled the gaps, and an item's first step reads the frame before it.
            mask = real.repeat(strides[1], axis=1)
            mask = np.pad(mask, [(0, 0), (0, planes.shape[2] - mask.shape[1])])
            planes = planes * nd.array(mask[:, None, :, None], planes.context)
        planes = ops.relu(self._children["front.1"](planes))
        values = ops.transpose(planes, axes=(0, 2, 3, 1)).reshape((0, 0, -1))
        return ops.slice_like(values, features, axes=(1,)) if 1 in strides else values

    def _blocks(self, ops: Any, values: Any, masked: Callable[[Any], Any]) -> Any:
        layers = self._children
        if self.architecture.projection:
            values = self._drop(ops, layers["projection"](values))
        for number in range(self.architecture.blocks):
            inputs = masked(layers[f"blocks.{number}.norm"](values))
            planes = ops.transpose(inputs, axes=(0, 2, 1)).expand_dims(axis=3)
            planes = ops.relu(layers[f"blocks.{number}.depthwise"](planes)).reshape((0, 0, -1))
            outputs = layers[f"blocks.{number}.pointwise"](ops.transpose(planes, axes=(0, 2, 1)))
            values = values + self._drop(ops, outputs)
        return values

    def _recur(self, ops: Any, values: Any, blstm: Callable[[int, Any], Any]) -> Any:
        layers, parts = self._children, self.architecture
        for number in range(len(parts.layers)):
            inputs = layers[f"norms.{number}"](values) if parts.normalise else values
            outputs = self._drop(ops, blstm(number, inputs))
            values = values + outputs if parts.normalise else outputs
        if parts.normalise:
            values = layers[f"norms.{len(parts.layers)}"](values)
        return layers["output"](values)

    def _drop(self, ops: Any, values: Any) -> Any:
        return ops.Dropout(values, p=self.dropout) if self.dropout else values
