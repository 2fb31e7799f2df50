"""The recogniser in MXNet Gluon, in one process on the CPU."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from batching.mxnet import pad_collate
from recipes.frameworks import Arrays, Batch, layer_shapes
from recipes.text import BLANK

_GLUON_NAMES = {
    "weight_ih_l0": "l0_i2h_weight",
    "weight_hh_l0": "l0_h2h_weight",
    "bias_ih_l0": "l0_i2h_bias",
    "bias_hh_l0": "l0_h2h_bias",
}


class Network(gluon.HybridBlock):
    """A BLSTM that padding cannot reach.

    On the CPU, Gluon's bidirectional LSTM ignores the lengths it is given. So each layer is two
    one-way LSTMs, one of which reads every sequence reversed within its own length.
    """

    def __init__(self, weights: Arrays, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        outputs, inputs = weights["output.weight"].shape
        self.output = gluon.nn.Dense(outputs, in_units=inputs, flatten=False)
        self.named = {"output.weight": self.output.weight, "output.bias": self.output.bias}
        self.onward_layers = gluon.nn.HybridSequential()
        self.backward_layers = gluon.nn.HybridSequential()
        for number, (inputs, hidden) in enumerate(layer_shapes(weights)):
            for direction in ("onward_layers", "backward_layers"):
                lstm = gluon.rnn.LSTM(hidden, input_size=inputs)
                getattr(self, direction).add(lstm)
                for ours, theirs in _GLUON_NAMES.items():
                    self.named[f"{direction}.{number}.{ours}"] = getattr(lstm, theirs)
        self.initialize(mx.init.Zero())
        for name, parameter in self.named.items():
            parameter.set_data(nd.array(weights[name]))

    def hybrid_forward(self, ops: Any, features: Any, frames: Any) -> Any:
        """From features (items, frames, inputs) to logits (frames, items, outputs)."""

        def reverse(sequences: Any) -> Any:
            return ops.SequenceReverse(sequences, frames, use_sequence_length=True)

        values = ops.transpose(features, axes=(1, 0, 2))
        for onward, backward in zip(self.onward_layers, self.backward_layers, strict=True):
            values = ops.concat(onward(values), reverse(backward(reverse(values))), dim=2)
            if self.dropout:
                values = ops.Dropout(values, p=self.dropout)
        return self.output(values)


def ctc_losses(ops: Any, logits: Any, frames: Any, labels: Any, label_counts: Any) -> Any:
    """Each utterance's loss. Gluon's ``CTCLoss`` block would take the last label as the blank."""
    lengths = {"use_data_lengths": True, "use_label_lengths": True}
    return ops.CTCLoss(logits, labels, frames, label_counts, blank_label="first", **lengths)


class Ranks:
    """This process, alone."""

    rank, world_size = 0, 1

    def __init__(self) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ValueError("the MXNet recipe runs in one process; use --framework torch")

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value."""
        return [value]

    def close(self) -> None:
        """There is no group to leave."""


class Recogniser:
    """See ``recipes.frameworks.Recogniser``."""

    def __init__(self, weights: Arrays, dropout: float = 0.0, clip: float = 5.0) -> None:
        self.device = mx.cpu()
        self.network = Network(weights, dropout)
        self.clip = clip
        self.optimiser = mx.optimizer.Adam()
        self.moments = [
            self.optimiser.create_state(number, parameter.data())
            for number, parameter in enumerate(self.network.named.values())
        ]

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """One update; returns the sum of the losses."""
        if self.network.dropout:
            mx.random.seed(seed)
        with autograd.record():
            loss = self._losses(batch).sum()
            weighted = loss * float(weight)
        weighted.backward()
        parameters = self.network.named.values()
        norm = np.sqrt(sum(np.square(each.grad().asnumpy()).sum() for each in parameters))
        self.optimiser.rescale_grad = min(1.0, self.clip / (float(norm) + 1e-6))
        self.optimiser.set_learning_rate(float(learning_rate))
        for number, each in enumerate(parameters):
            self.optimiser.update(number, each.data(), each.grad(), self.moments[number])
        nd.waitall()  # or the update would be timed as part of waiting for the next batch
        return float(loss.asscalar())

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""
        return self._losses(batch).asnumpy()

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs)."""
        return self.network(_floats(features), _floats(frames)).asnumpy().swapaxes(0, 1)

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Iterable[tuple[Any, Any]]:
        """A Gluon ``DataLoader`` of padded features and their lengths."""
        return gluon.data.DataLoader(
            dataset, batch_sampler=sampler, batchify_fn=pad_collate, num_workers=workers
        )

    def weights(self) -> Arrays:
        """A copy of the weights."""
        return {name: each.data().asnumpy() for name, each in self.network.named.items()}

    def state(self) -> Arrays:
        """A copy of the weights and of Adam's state."""
        state = {**self.weights(), "steps": np.array(self.optimiser.num_update)}
        for name, (mean, variance) in zip(self.network.named, self.moments, strict=True):
            state[f"mean/{name}"], state[f"variance/{name}"] = mean.asnumpy(), variance.asnumpy()
        return state

    def load_state(self, state: Arrays) -> None:
        """Go back to a ``state``."""
        self.optimiser = mx.optimizer.Adam(begin_num_update=int(state["steps"]))
        self.moments = []
        for name, parameter in self.network.named.items():
            parameter.set_data(nd.array(state[name]))
            self.moments.append([nd.array(state[f"{k}/{name}"]) for k in ("mean", "variance")])

    def device_memory(self) -> int | None:
        """None: there is no GPU in use."""
        return None

    def _losses(self, batch: Batch) -> Any:
        features, frames, labels, label_counts = map(_floats, batch[:4])
        for mask in batch.masks:
            features = features * _floats(mask)
        logits = self.network(features, frames)
        if label_counts.max().asscalar():
            return ctc_losses(nd, logits, frames, labels, label_counts)
        # Without any label, CTCLoss returns uninitialised memory. The only path is all blanks.
        blanks = nd.log_softmax(logits).slice_axis(axis=2, begin=BLANK, end=BLANK + 1)
        return -nd.SequenceMask(blanks, frames, use_sequence_length=True).sum(axis=(0, 2))


def _floats(values: Any) -> Any:
    if isinstance(values, nd.NDArray):
        return values.as_in_context(mx.cpu()).astype("float32", copy=False)
    return nd.array(values, dtype="float32")
