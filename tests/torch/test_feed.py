import random
from functools import partial
from itertools import count

import numpy as np
import pytest

import batching
from batching.timing import StallMeter
from tests.adapters.feed_checks import FRAMES, FeedChecks, arrays, only_rows
from tests.adapters.skip_checks import SkipChecks
from tests.support import need, real_lengths

torch = need("torch")
from batching.torch import BatchedStream, Loader, pack_collate, pad_collate, unpack  # noqa: E402


def learn_mean(loader, epochs):
    """Fit one number to the items by SGD with a falling rate, in the guide's loop."""
    mean = torch.zeros((), requires_grad=True)
    optimizer = torch.optim.SGD([mean], lr=0.5)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (step + 1))
    for _ in range(epochs):
        for batch in loader:
            (loader.weight * (mean - torch.tensor(batch)).square().mean()).backward()
            if loader.ends_step:
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
    return mean.item()


def draw(_):
    return random.random(), np.random.rand(), torch.rand(()).item()


class TestFeed(FeedChecks, SkipChecks):
    draw = staticmethod(draw)
    learn_mean = staticmethod(learn_mean)
    Loader, collating = Loader, "collate_fn"
    pack_collate, unpack = staticmethod(pack_collate), staticmethod(unpack)
    pad_collate = staticmethod(pad_collate)


@pytest.mark.filterwarnings("ignore:in a stream")
@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_model_learns_the_mean_length_of_a_stream_of_ami(accumulate):
    lengths = np.array(real_lengths("ami"))[::8]
    stream = BatchedStream(lengths.tolist(), float, budget=200, buffer_size=1000)
    loader = Loader(stream, collate_fn=list, accumulate=accumulate)
    assert learn_mean(loader, epochs=3) == pytest.approx(lengths.mean(), rel=0.02)


@pytest.fixture
def second_of_two(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")


def test_an_explicit_single_rank_loads_everything(second_of_two):
    loader = Loader(arrays(FRAMES), batching.RandomBatchSampler(FRAMES, batch_size=8, world_size=1))
    assert sum(len(lengths) for _, lengths in loader) == 400


@pytest.mark.parametrize("given", [{}, {"world_size": 2}])
def test_a_subclass_keeps_its_attributes_and_gets_its_rank(second_of_two, given):
    class Named(batching.RandomBatchSampler):
        def __init__(self):
            super().__init__(FRAMES, batch_size=8, **given)
            self.name = "mine"

    sampler = Named()
    assert sum(len(lengths) for _, lengths in Loader(arrays(FRAMES), sampler)) == 200
    assert (sampler.rank, sampler.name, sampler.replace(seed=1).name) == (1, "mine", "mine")


@pytest.mark.slow
def test_a_model_is_compiled_once_a_shape():
    graphs = []

    @torch.compile(dynamic=False, backend=lambda graph, _: graphs.append(graph) or graph)
    def model(x, lengths):
        return (x.tanh().sum(dim=1) * (lengths > 0)).sum()

    sampler = batching.BucketBatchSampler(FRAMES, budget=900, buckets=6, fixed_shapes=True)
    loader = Loader(arrays(FRAMES), sampler)
    total = sum(float(model(*batch)) for _ in range(2) for batch in loader)
    assert total == pytest.approx(2 * FRAMES.sum() * 0.761594) and len(graphs) == 6


def test_a_streams_meter_and_the_stall_meter_count_rows_too():
    collate = partial(only_rows, pack_collate)
    loader = Loader(BatchedStream(arrays(FRAMES), len, batch_size=8), collate_fn=collate)
    assert sum(rows.numel() for rows in loader) == loader.meter.result().padded

    sampler = batching.RandomBatchSampler(FRAMES, batch_size=16)
    meter = StallMeter(Loader(arrays(FRAMES), sampler, collate_fn=collate), clock=count().__next__)
    shares = [1 - float(rows.mean()) for rows in meter]
    assert meter.result().computing_padding == pytest.approx(sum(shares), rel=1e-5)


@pytest.mark.parametrize("lengths", [[0, 1, 2] * 20, [0] * 20 + [3, 4]])
def test_empty_items_get_a_fixed_shape_within_the_budget(lengths):
    sampler = batching.BucketBatchSampler(lengths, budget=4, fixed_shapes=True)
    loader = Loader([torch.ones(length) for length in lengths], sampler)
    assert {tuple(batch.shape) for batch, _ in loader} == set(sampler.shapes)
    assert all(0 < rows * width <= 4 for rows, width in sampler.shapes)
