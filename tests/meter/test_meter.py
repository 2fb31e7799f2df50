import numpy as np
import pytest

import batching
from tests.core.cases import every_strategy, speech
from tests.support import real_lengths, referee


@every_strategy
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
        | {"efficiency": 11 / 14, "step_skew": 2 / 9, "shapes": 2}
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
