import numpy as np
import pytest

import batching
from batching.timing import StallMeter, TimeSplit
from tests.support import need
from tests.timing.clock import Clock

LENGTHS = np.arange(1, 25)


class Slow:
    def __init__(self, clock):
        self.clock = clock

    def __len__(self):
        return len(LENGTHS)

    def __getitem__(self, index):
        self.clock.spend(0.25)
        return np.array(LENGTHS[index])


def check_against_delays(make_loader, to_numpy=np.asarray):
    """Each item takes 0.25 s to load, and a step takes a second for each padded unit."""
    clock, sampler = Clock(), batching.RandomBatchSampler(LENGTHS, batch_size=4)
    meter = StallMeter(make_loader(Slow(clock), batch_sampler=sampler), clock=clock)
    assert len(meter) == 6
    for epoch in range(2):
        for batch in meter:
            clock.spend(len(batch) * float(to_numpy(batch).max()))
        wanted = batching.measure(LENGTHS, sampler.plan(epoch))
        assert meter.result().as_dict() == pytest.approx(
            {
                "waiting": 6,
                "computing_data": wanted.real,
                "computing_padding": wanted.padded - wanted.real,
            }
        )


def test_finds_the_delays_around_a_torch_loader():
    check_against_delays(need("torch").utils.data.DataLoader)


def test_finds_the_delays_around_our_own_loader():
    need("torch")
    from batching.torch import Loader

    check_against_delays(
        lambda dataset, batch_sampler: Loader(dataset, batch_sampler, collate_fn=np.array)
    )


def test_takes_lengths_from_the_batches_and_leaves_pauses_out():
    clock, batches = Clock(), [[1, 3], [0, 0]]
    meter = StallMeter(batches, lambda batch: batch, clock=clock)
    for batch, original in zip(meter, batches, strict=True):
        assert batch is original
        batch.clear()
        clock.spend(6)
        with meter.paused(), meter.paused():
            clock.spend(50)
    assert meter.result().steps == 2
    assert meter.result().as_dict("t/") == pytest.approx(
        {"t/waiting": 0, "t/computing_data": 10, "t/computing_padding": 2}
    )


def test_a_device_that_runs_behind_counts_as_computing():
    clock = Clock()
    meter = StallMeter("abc", synchronize=lambda: clock.spend(2), clock=clock)
    assert list(meter) == ["a", "b", "c"]
    assert meter.result() == TimeSplit(3, 0, 6, None)
    assert str(meter.result()) == "6.00 s in 3 steps: 0.0% waiting for data, 100.0% computing"


def test_an_abandoned_step_does_not_count():
    clock = Clock()
    meter = StallMeter(range(9), clock=clock)
    assert meter.result().total == 0
    for step in meter:
        clock.spend(1)
        if step == 2:
            break
    assert (meter.result().steps, meter.result().total) == (2, 2)


def test_padding_is_unknown_where_the_plan_may_not_be_what_arrives():
    stateful = need("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (
        stateful(LENGTHS, batch_sampler=batching.RandomBatchSampler(LENGTHS, batch_size=4))
        for _ in range(2)
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    meter = StallMeter(second)
    assert sum(1 for _ in meter) == 5
    assert meter.result().computing_padding is None
    assert sum(1 for _ in meter) == 6
    assert meter.result().computing_padding is not None


def test_the_corpus_lengths_are_no_function():
    with pytest.raises(TypeError, match="function from a batch"):
        StallMeter([], LENGTHS)
