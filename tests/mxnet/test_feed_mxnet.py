import random

import numpy as np
import pytest

import batching
from tests.adapters.feed_checks import FRAMES, FeedChecks
from tests.adapters.skip_checks import SkipChecks
from tests.support import need

pytestmark = [pytest.mark.mxnet, pytest.mark.filterwarnings("ignore:on one rank")]
mx = need("mxnet")
from batching.mxnet import BucketIter, Loader, pack_collate, pad_collate, unpack  # noqa: E402


def learn_mean(loader, epochs):
    """Fit one number to the items by SGD with a falling rate, in the guide's loop."""
    mean = mx.gluon.Parameter("mean", shape=1, init="zeros", grad_req="add")
    mean.initialize()
    trainer = mx.gluon.Trainer([mean], "sgd", {"learning_rate": 0.5})
    steps = 0
    for _ in range(epochs):
        for batch in loader:
            with mx.autograd.record():
                loss = loader.weight * (mean.data() - mx.nd.array(batch)).square().mean()
            loss.backward()
            if loader.ends_step:
                steps += 1
                trainer.set_learning_rate(0.5 / steps)
                trainer.step(1)
                mean.zero_grad()
    return mean.data().asscalar()


def draw(_):
    return random.random(), np.random.rand(), mx.nd.random.uniform().asscalar()


class TestFeed(FeedChecks, SkipChecks):
    draw = staticmethod(draw)
    learn_mean = staticmethod(learn_mean)
    Loader, collating = Loader, "batchify_fn"
    pack_collate, unpack = staticmethod(pack_collate), staticmethod(unpack)
    pad_collate = staticmethod(pad_collate)


def train(stretches):
    """Two epochs, restarted as ``(batches, ranks, accumulate)`` say; ranks run side by side."""
    random = np.random.RandomState(0)
    items = [(random.randn(length, 2), np.float64(length % 3)) for length in FRAMES]
    weight, state = mx.nd.array([0.3, -0.2], dtype="float64"), None
    weight.attach_grad("add")
    for stop, ranks, accumulate in stretches:
        samplers = (
            batching.StepBatchSampler(FRAMES, 50, accumulate, rank=rank, world_size=ranks)
            for rank in range(ranks)
        )
        loaders = [Loader(items, sampler) for sampler in samplers]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        passes = (each for _ in range(loaders[0].epoch, 2) for each in zip(*loaders, strict=True))
        for number, batches in enumerate(passes, 1):
            for loader, ((x, y), _) in zip(loaders, batches, strict=True):
                with mx.autograd.record():
                    loss = (
                        ((x * weight).sum(axis=2).tanh().sum(axis=1) - y) ** 2
                    ).mean() * loader.weight
                loss.backward()
            if loader.ends_step:
                weight -= 1e-4 * weight.grad / ranks
                weight.grad[:] = 0
            if number == stop:
                break
        state = loader.state_dict()
    return weight.asnumpy()


@pytest.mark.parametrize("stretches", [[(None, 1, 4)], [(None, 2, 3)], [(9, 2, 3), (None, 1, 2)]])
def test_the_weights_do_not_depend_on_the_hardware(stretches):
    whole = train([(None, 1, 1)])
    assert np.abs(whole - [0.3, -0.2]).min() > 1e-3
    assert train(stretches) == pytest.approx(whole, abs=1e-9)


def test_bucket_iter_takes_a_samplers_fixed_shapes():
    sampler = batching.BucketBatchSampler(FRAMES, budget=900, buckets=4, fixed_shapes=True)
    data = BucketIter([np.ones((n, 2)) for n in FRAMES], sampler, label_names=[])
    batches = list(data)
    assert {batch.data[0].shape[:2] for batch in batches} == set(sampler.shapes)
    assert sum(len(batch.data[0]) - batch.pad for batch in batches) == 400
    assert sum(batch.data[0].size // 2 for batch in batches) == data.meter.result().padded
