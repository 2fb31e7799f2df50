"""The recogniser in MXNet Gluon, on a GPU if there is one, alone or as a ``dist_sync`` worker."""

from __future__ import annotations

import functools
import os
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, nd

from batching.mxnet import Loader, pack_collate

from . import Batch
from .mxnet_network import Network
from .own import PREFIX, NetworkClass
from .vocabulary import BLANK
from .weights import Arrays

# With more, the CTC loss on a GPU discards its error and leaves the gradient uninitialised.
_MAX_LABELS = {"gpu": 639}
_FIRST_FRAMES = 96


def ctc_losses(ops: Any, logits: Any, frames: Any, labels: Any, label_counts: Any) -> Any:
    """Each utterance's loss. Gluon's ``CTCLoss`` block would take the last label as the blank."""
    lengths = {"use_data_lengths": True, "use_label_lengths": True}
    return ops.CTCLoss(logits, labels, frames, label_counts, blank_label="first", **lengths)


class _Workers:
    """The workers of MXNet's ``dist_sync`` key-value store, whose servers add up what they push."""

    def __init__(self) -> None:
        self.store = mx.kv.create("dist_sync")
        self._keys: dict[tuple[Any, ...], int] = {}

    def sum(self, values: Any) -> Any:
        """An array summed over the workers, in place."""
        kind = values.shape, values.dtype
        if kind not in self._keys:
            self._keys[kind] = len(self._keys)
            self.store.init(self._keys[kind], nd.zeros_like(values))
        self.store.push(self._keys[kind], values)
        self.store.pull(self._keys[kind], out=values)
        return values


@functools.cache  # a process can join only once
def _workers() -> _Workers | None:
    return _Workers() if os.environ.get("DMLC_ROLE") == "worker" else None


class Ranks:
    """The workers that MXNet's ``DMLC_`` variables describe, or just this process."""

    def __init__(self) -> None:
        self.rank, self.world_size = 0, 1
        if workers := _workers():
            self.rank, self.world_size = workers.store.rank, workers.store.num_workers
        elif int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise ValueError(
                "torchrun cannot start MXNet workers: set DMLC_ROLE and MXNet's other DMLC_ "
                "variables, or use --framework torch"
            )

    def sum(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        if workers := _workers():
            return workers.sum(nd.array(values, dtype="float64")).asnumpy().tolist()
        return list(values)

    def close(self) -> None:
        """Nothing to do: a worker leaves when its process ends."""


class Own:
    """A user's block, called as our network is.

    Attributes:
        named: The weights that are trained. Gluon's names vary by process, so these are numbers.
        fixed: The others, such as batch normalisation's statistics.
    """

    dropout = True  # it may have some

    def __init__(self, network: NetworkClass, inputs: int, outputs: int, seed: int = 0) -> None:
        self._class, self._outputs, device = network, outputs, _device()
        mx.random.seed(seed)
        np.random.seed(seed)  # some of MXNet's initialisers draw from it
        self._block = network.build(mx.gluon.Block, inputs, outputs)
        self._block.initialize(mx.init.Xavier(), device)
        # Gluon finds the weights' shapes in the first call.
        self(nd.zeros((2, _FIRST_FRAMES, inputs), device), nd.full(2, _FIRST_FRAMES, device))
        parameters = enumerate(self._block.collect_params().values())
        named = {f"{PREFIX}{number}": each for number, each in parameters}
        self.fixed = {name: each for name, each in named.items() if each.grad_req == "null"}
        self.named = {name: each for name, each in named.items() if name not in self.fixed}

    def __call__(self, features: Any, frames: Any) -> tuple[Any, Any]:
        """Logits of shape (frames, items, outputs), and each item's number of frames."""
        result = self._block(features, frames)
        scores, lengths = self._class.checked(result, len(features), self._outputs)
        return scores.swapaxes(0, 1), lengths.astype("float32")


class Recogniser:
    """See `batching.recipes.models.Recogniser`. Workers average their gradients."""

    skipped_step = False

    def __init__(self, weights: Arrays | Own, dropout: float = 0.0, clip: float = 5.0) -> None:
        self.device = _device()
        if isinstance(weights, Own):
            self.network: Any = weights
            self._parameters = weights.named | weights.fixed
        else:
            self.network = Network(weights, dropout, self.device)
            self._parameters = self.network.named
        self.clip = clip
        self.max_labels = _MAX_LABELS.get(self.device.device_type)
        self.optimiser = mx.optimizer.Adam()
        self.moments = [
            self.optimiser.create_state(number, parameter.data())
            for number, parameter in enumerate(self.network.named.values())
        ]
        self._gradient: Any = 0  # of all weights end to end, so that workers exchange one array

    def accumulate(self, batch: Batch, weight: float = 1.0, seed: int = 0) -> float:
        """Keep a batch's gradient for the next `step`; returns the sum of the losses."""
        if self.network.dropout:
            mx.random.seed(seed)
        with autograd.record():
            loss = self._losses(batch).sum()
            weighted = loss * float(weight)
        weighted.backward()
        gradients = [each.grad().reshape(-1) for each in self.network.named.values()]
        self._gradient = self._gradient + nd.concat(*gradients, dim=0)
        nd.waitall()  # or the work would be timed as part of waiting for the next batch
        return float(loss.asscalar())

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """One update; returns the sum of the losses."""
        loss = self.accumulate(batch, weight, seed)
        gradient, self._gradient = self._gradient, 0
        if workers := _workers():
            gradient = workers.sum(gradient) / workers.store.num_workers
        norm = float(np.linalg.norm(gradient.asnumpy()))
        self.optimiser.rescale_grad = min(1.0, self.clip / (norm + 1e-6))
        self.optimiser.set_learning_rate(float(learning_rate))
        start = 0
        for number, parameter in enumerate(self.network.named.values()):
            values = parameter.data()
            part = gradient[start : start + values.size].reshape(values.shape)
            self.optimiser.update(number, values, part, self.moments[number])
            start += values.size
        nd.waitall()
        return loss

    def in_rows(self, batch: Batch) -> Batch:
        """A padded batch laid end to end in rows, with its masks applied."""
        pairs = zip(self._masked_features(batch).asnumpy(), batch.frames.tolist(), strict=True)
        items = [features[:frames] for features, frames in pairs]
        rows, packing = pack_collate(items, **self.network.architecture.row_for(batch.frames))
        return batch._replace(features=rows, masks=(), packing=packing)

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""
        return self._losses(batch).asnumpy()

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs)."""
        return self.outputs(features, frames)[0]

    def outputs(self, features: Any, frames: Any) -> tuple[np.ndarray, np.ndarray]:
        """The same, and each item's number of frames in them."""
        logits, counts = self._run(self._floats(features), self._floats(frames))
        return logits.asnumpy().swapaxes(0, 1), counts.asnumpy()

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Loader:
        """A loader of padded features and their lengths."""
        return Loader(dataset, sampler, num_workers=workers)

    def weights(self) -> Arrays:
        """A copy of the weights."""
        return {name: each.data().asnumpy() for name, each in self._parameters.items()}

    def load_weights(self, weights: Arrays) -> None:
        """Take each of the network's weights from these."""
        for name, parameter in self._parameters.items():
            parameter.set_data(nd.array(weights[name]))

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
        self.load_weights(state)
        for name in self.network.named:
            self.moments.append([self._floats(state[f"{k}/{name}"]) for k in ("mean", "variance")])

    def device_memory(self) -> int | None:
        """None: MXNet does not keep the peak."""
        return None

    def _run(self, features: Any, frames: Any) -> tuple[Any, Any]:
        """The logits and their lengths. Our own network keeps the number of frames."""
        result = self.network(features, frames)
        return result if isinstance(result, tuple) else (result, frames)

    def _masked_features(self, batch: Batch) -> Any:
        features = self._floats(batch.features)
        for mask in batch.masks:
            features = features * self._floats(mask)
        return features

    def _losses(self, batch: Batch) -> Any:
        frames, labels, label_counts = map(self._floats, batch[1:4])
        features = self._masked_features(batch)
        if batch.packing is None:
            logits, frames = self._run(features, frames)
        else:
            logits = self.network.in_rows(features, batch.packing)
        if label_counts.max().asscalar():
            return ctc_losses(nd, logits, frames, labels, label_counts)
        # Without any label, CTCLoss returns uninitialised memory. The only path is all blanks.
        blanks = nd.log_softmax(logits).slice_axis(axis=2, begin=BLANK, end=BLANK + 1)
        return -nd.SequenceMask(blanks, frames, use_sequence_length=True).sum(axis=(0, 2))

    def _floats(self, values: Any) -> Any:
        if isinstance(values, nd.NDArray):
            return values.as_in_context(self.device).astype("float32", copy=False)
        return nd.array(values, self.device, "float32")


def _device() -> Any:
    gpus, workers = mx.context.num_gpus(), _workers()
    if not gpus:
        return mx.cpu()
    return mx.gpu(workers.store.rank % gpus if workers else 0)
