import numpy as np
import pytest

import batching
from batching.timing import CostModel, predict_epoch
from tests.core.cases import every_sampler_by_count, speech
from tests.support import need, real_lengths, referee


@pytest.mark.slow
@every_sampler_by_count
def test_both_meters_agree_with_the_referee(spec):
    judge, lengths = referee(), real_lengths("chime4")
    sampler = batching.create(spec, lengths, budget=200, world_size=4)
    epochs = [list(sampler.plan(epoch, all_ranks=True)) for epoch in range(3)]
    live = batching.PaddingMeter(lengths, world_size=4)
    for epoch in epochs:
        live.next_epoch()
        for batch in epoch:
            live.update_items(batch)
    waste = judge.straggler_waste(lengths, [epochs[2][rank::4] for rank in range(4)])
    for result in live.result(), batching.measure(lengths, iter(epochs[2]), world_size=4):
        assert result.padding == pytest.approx(judge.padding(lengths, epochs[2]))
        assert result.largest == judge.padded_sizes(lengths, epochs[2]).max()
        assert result.straggler_waste == pytest.approx(waste)
        assert (result.missing, result.repeated, result.steps) == (0, 0, len(sampler))
    for result in live.result(), batching.measure(lengths, sampler, epochs=3, world_size=4):
        assert result.repeat_rate == pytest.approx(judge.repeat_rate(len(lengths), epochs))


def test_repeat_rate_of_a_foreign_sampler_that_loses_and_repeats_items():
    class Foreign:
        def set_epoch(self, epoch):
            self.random = np.random.RandomState(epoch)

        def __iter__(self):
            return iter(np.split(self.random.randint(0, 40, 50), [1, 9, 20, 22, 35]))

    foreign, epochs = Foreign(), []
    for epoch in range(3):
        foreign.set_epoch(epoch)
        epochs.append(list(foreign))
    result = batching.measure(speech(40), foreign, epochs=3)
    assert result.repeat_rate == pytest.approx(referee().repeat_rate(40, epochs))


def test_figures_worked_out_by_hand():
    result = batching.measure([1, 2, 4, 8], [[0, 2, 2], (1,)], sources=["a", "b", "a", "c"])
    assert result.as_dict() == pytest.approx(
        {"padding": 3 / 14, "real": 11, "padded": 14, "largest": 12, "straggler_waste": 0}
        | {"batches": 2, "steps": 2, "items": 4, "min_size": 1, "mean_size": 2, "max_size": 3}
        | {"efficiency": 11 / 14, "step_skew": 2 / 9, "shapes": 2, "optimizer_steps": 2, "drift": 0}
        | {"missing": 1, "repeated": 1, "real_a": 9, "real_b": 2, "real_c": 0}
    )


def test_nothing_to_measure():
    assert batching.measure([0, 0], [[0, 1]]).padding == 0
    assert batching.measure([1, 2], [[0], [1]], epochs=2).repeat_rate is None
    assert batching.measure([1, 2], [], epochs=2).missing == 2
    assert batching.PaddingMeter().as_dict()["batching/padding"] == 0


def test_rounding_up_counts_as_padding():
    meter = batching.PaddingMeter()
    meter.update([3, 5], padded_to=8)
    assert meter.result().padding == 0.5
    with pytest.raises(ValueError, match="padded_to is 4"):
        meter.update([3, 5], padded_to=4)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([[0], [1, 2]], {}, "batch 1 has index 2"),
        ([[-1]], {}, "batch 0 has index -1"),
        ([[0], []], {}, "batch 1 is empty"),
        ([[0.5]], {}, "batch 0 holds a float"),
        ([0, 1], {}, "batch 0 must hold"),
        (iter([[0]]), {"epochs": 2}, "one pass"),
        ([[0]], {"world_size": 2}, "do not divide among 2 ranks"),
    ],
)
def test_bad_batches_are_named(batches, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        batching.measure([1, 2], batches, **options)


@pytest.mark.parametrize(
    ("lengths", "budget", "padding", "largest"),
    [
        ([1, 1, 1, 97], batching.Budget(100, padded=False), 0, 100),
        ([1] * 4, batching.Budget(256, pad_to_multiple=64), 63 / 64, 256),
        ([1, 3], batching.Budget(99, quadratic=1), 1 / 3, 6),
        ([1, 3], batching.Budget(99, pad_to_multiple=2, padded=False), 1 / 3, 6),
    ],
)
def test_every_meter_prices_by_the_budget(lengths, budget, padding, largest):
    sampler, live = (
        batching.RandomBatchSampler(lengths, budget=budget),
        batching.PaddingMeter(budget=budget),
    )
    live.update(lengths)
    for result in (
        batching.measure(lengths, sampler),
        batching.measure(lengths, sampler.plan()),
        batching.measure(lengths, list(sampler), budget=budget),
        batching.compare(lengths, "random", budget=budget).rows[0],
        live.result(),
    ):
        assert (result.padding, result.largest) == pytest.approx((padding, largest))
    assert predict_epoch(CostModel(per_padded=1), lengths, sampler).seconds == largest


def test_waiting_is_priced_by_the_budget():
    def waste(**settings):
        budget = batching.Budget(99, **settings)
        return batching.measure(
            [1, 3, 4], [[0, 1], [2]], world_size=2, budget=budget
        ).straggler_waste

    assert [waste(), waste(padded=False), waste(quadratic=1)] == pytest.approx([1 / 6, 0, 1 / 12])


@every_sampler_by_count
def test_steps_agree_with_the_referee(spec):
    judge, lengths = referee(), speech()
    using = [batching.Steps(accumulate=3)]
    sampler = batching.create(spec, lengths, budget=90, world_size=2, using=using)
    plan, live = sampler.plan(all_ranks=True), batching.PaddingMeter(world_size=2, accumulate=3)
    for batch in plan:
        live.update(lengths[batch])
    ranks = [list(plan[rank::2]) for rank in range(2)]
    for result in live.result(), batching.measure(lengths, sampler, world_size=2):
        assert result.efficiency == pytest.approx(judge.step_efficiency(lengths, ranks, 3))
        assert result.step_skew == pytest.approx(judge.step_skew(lengths, ranks, 3))
        assert result.shapes == len({(len(batch), lengths[batch].max()) for batch in plan})
    time = predict_epoch(CostModel(per_padded=1), lengths, sampler)
    assert time.steps == len(sampler) // 3
    assert time.seconds == pytest.approx(lengths.sum() / 2 / result.efficiency)


def test_the_epoch_reaches_a_wrapped_sampler():
    data = need("torch").utils.data
    theirs = data.BatchSampler(data.DistributedSampler(range(500), 1, 0), 8, drop_last=False)
    assert batching.measure(speech(), theirs, epochs=3).repeat_rate < 0.03


def test_a_plan_is_measured_on_its_own_ranks_and_steps():
    sampler = batching.RandomBatchSampler(range(1, 97), batch_size=2, world_size=4, accumulate=3)
    plan = sampler.plan(0, all_ranks=True)
    result = batching.measure(sampler.lengths, plan)
    assert result == batching.measure(sampler.lengths, sampler, world_size=4)
    assert (result.steps, result.optimizer_steps) == (12, 4) and result.straggler_waste > 0
    alone = batching.measure(sampler.lengths, plan, world_size=1, accumulate=5)
    assert (alone.steps, alone.optimizer_steps) == (48, 10)
