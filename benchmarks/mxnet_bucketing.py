"""MXNet's own bucketing around the recipes' network: the baseline of ``epoch_time``."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from batching.recipes.models import Batch
from batching.recipes.models.mxnet import ctc_losses
from batching.recipes.models.mxnet_network import Network
from batching.recipes.models.weights import Arrays, layer_shapes

NAMES = ("features", "frames", "labels", "label_counts")


def bucket_batches(
    steps: np.ndarray, widths: Sequence[int], batch_size: int
) -> list[tuple[list[int], int]]:
    """An epoch of ``BucketSentenceIter``, which drops each bucket's last partial batch."""
    random.seed(0)
    np.random.seed(0)
    # It holds tokens, not features, so each "sentence" is its utterance's index, repeated.
    sentences = [[index] * count for index, count in enumerate(steps)]
    batches = mx.rnn.BucketSentenceIter(sentences, batch_size, list(widths))
    return [
        (each.data[0][:, 0].asnumpy().astype(int).tolist(), each.bucket_key) for each in batches
    ]


def bucketing_step(weights: Arrays, widest: int, batch_size: int) -> Callable[[Batch], float]:
    """A training step of a ``BucketingModule``, which binds one graph for each width."""
    network = Network(weights)

    def graph(width: int) -> tuple[Any, Sequence[str], Sequence[str]]:
        features, frames, labels, counts = map(mx.sym.var, NAMES)
        losses = ctc_losses(mx.sym, network(features, frames), frames, labels, counts)
        return mx.sym.make_loss(losses), NAMES, ()

    def shapes(width: int) -> list[tuple[str, tuple[int, ...]]]:
        inputs = layer_shapes(weights)[0][0]
        sizes = (batch_size, width, inputs), (batch_size,), (batch_size, width), (batch_size,)
        return list(zip(NAMES, sizes, strict=True))

    module = mx.mod.BucketingModule(graph, default_bucket_key=widest)
    module.bind(shapes(widest))
    module.init_params(arg_params={each.name: each.data() for each in network.named.values()})
    module.init_optimizer(None, "adam", {"learning_rate": 0.0, "clip_gradient": 5.0})

    def step(batch: Batch) -> float:
        width = batch.features.shape[1]
        labels = np.pad(batch.labels, [(0, 0), (0, width - batch.labels.shape[1])])
        arrays = [mx.nd.array(each) for each in batch._replace(labels=labels)[:4]]
        module.forward_backward(
            mx.io.DataBatch(arrays, bucket_key=width, provide_data=shapes(width))
        )
        module.update()
        mx.nd.waitall()
        return float(module.get_outputs()[0].sum().asscalar())

    return step
