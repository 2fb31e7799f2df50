"""The alternated sort against its other implementation, RETURNN's ``laplace`` order."""

import numpy as np
import pytest

import batching
from tests.support import need

LENGTHS = np.random.RandomState(0).lognormal(1.5, 0.5, 9_600)
EPOCHS = 4


def laplace(bins):
    """RETURNN's real order, through our cutting and epochs."""
    dataset = need("returnn.datasets.basic").Dataset(seq_ordering=f"laplace:{bins}")

    def order(lengths, random):
        epoch = 1 + int(random.uniform(1)[0] * 2**30)
        return dataset.get_seq_order_for_epoch(epoch, len(lengths), lengths.__getitem__)

    return order


@pytest.mark.parametrize("limit", [{"batch_size": 32}, {"budget": 200}])
@pytest.mark.parametrize("bins", [7, 23, 70])
def test_padding_and_repeat_rate_agree_at_equal_bins(bins, limit):
    ours = batching.AlternatedBatchSampler(LENGTHS, bins=bins, **limit)
    theirs = batching.CustomBatchSampler(LENGTHS, laplace(bins), **limit)
    ours, theirs = (batching.measure(LENGTHS, s, epochs=EPOCHS) for s in (ours, theirs))
    assert ours.padding == pytest.approx(theirs.padding, rel=0.08)
    assert ours.repeat_rate == pytest.approx(theirs.repeat_rate, rel=0.05)


def test_lengths_rise_and_fall_in_the_same_places():
    ours = batching.AlternatedBatchSampler(LENGTHS, bins=12, batch_size=32).plan().indices
    theirs = laplace(12)(LENGTHS, batching.RandomSource(0))
    rises = [np.diff(LENGTHS[order].reshape(12, -1)) > 0 for order in (ours, theirs)]
    assert np.array_equal(*rises)
