"""The network in MXNet Gluon. An utterance's output depends on neither padding nor batch-mates."""

from __future__ import annotations

import math
from typing import Any

import mxnet as mx
from mxnet import gluon, nd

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

    On the CPU, Gluon's bidirectional LSTM ignores the lengths it is given. So each layer is two
    one-way LSTMs, one of which reads every sequence reversed within its own length.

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

    def hybrid_forward(self, ops: Any, features: Any, frames: Any) -> Any:
        """From features (items, frames, inputs) to logits (frames, items, outputs)."""
        layers, parts = self._children, self.architecture

        def drop(values: Any) -> Any:
            return ops.Dropout(values, p=self.dropout) if self.dropout else values

        def reverse(sequences: Any) -> Any:
            return ops.SequenceReverse(sequences, frames, use_sequence_length=True)

        def norm(number: int, values: Any) -> Any:
            return layers[f"norms.{number}"](values) if parts.normalise else values

        values = self._convolve(ops, features) if parts.channels else features
        if parts.projection:
            values = drop(layers["projection"](values))
        for number in range(parts.blocks):
            values = values + drop(self._block(ops, f"blocks.{number}", values, frames))
        values = ops.transpose(values, axes=(1, 0, 2))
        for number in range(len(parts.layers)):
            inputs = norm(number, values)
            onward = layers[f"onward_layers.{number}"](inputs)
            backward = reverse(layers[f"backward_layers.{number}"](reverse(inputs)))
            outputs = drop(ops.concat(onward, backward, dim=2))
            values = values + outputs if parts.normalise else outputs
        return layers["output"](norm(len(parts.layers), values))

    def _convolve(self, ops: Any, features: Any) -> Any:
        strides = self.architecture.strides
        # In MXNet's shapes, 0 keeps an axis, -4 splits one, and -3 merges two.
        frames = features.reshape((0, 0, -4, math.prod(strides), -1)).reshape((0, -3, 0))
        planes = frames.expand_dims(axis=1)
        for number in range(len(strides)):
            planes = ops.relu(self._children[f"front.{number}"](planes))
        values = ops.transpose(planes, axes=(0, 2, 3, 1)).reshape((0, 0, -1))
        return ops.slice_like(values, features, axes=(1,)) if 1 in strides else values

    def _block(self, ops: Any, name: str, values: Any, frames: Any) -> Any:
        values = self._children[f"{name}.norm"](values)
        values = ops.SequenceMask(values, frames, use_sequence_length=True, axis=1)
        planes = ops.transpose(values, axes=(0, 2, 1)).expand_dims(axis=3)
        values = ops.relu(self._children[f"{name}.depthwise"](planes)).reshape((0, 0, -1))
        return self._children[f"{name}.pointwise"](ops.transpose(values, axes=(0, 2, 1)))
