import pickle

import numpy as np
import pytest

import batching
from tests.adapters.support import LENGTHS
from tests.support import need


def test_results_of_sorted_batches_come_back_in_corpus_order():
    results = batching.OrderedResults(len(LENGTHS))
    for batch in batching.SortedBatchSampler(LENGTHS, batch_size=7):
        results.add(np.array(batch), (None if index == 3 else index for index in batch))
    assert results.gather(local=True) == [0, 1, 2, None, *range(4, len(LENGTHS))]


@pytest.mark.parametrize(
    ("indices", "found", "message"),
    [
        ([1, 2], ["a"], "2 items, but 1 results"),
        ([1, 0], ["a", "b"], "item 0 has a result already"),
        ([1, 1], ["a", "b"], "item 1 has a result already"),
        ([1, 3], ["a", "b"], "no item 3"),
        ([-1], ["a"], "at least 0"),
        ([1, 2], "ab", "got a str"),
    ],
)
def test_a_wrong_batch_is_refused_whole(indices, found, message):
    results = batching.OrderedResults(3)
    results.add([0], ["first"])
    with pytest.raises((ValueError, TypeError), match=message):
        results.add(indices, found)
    with pytest.raises(ValueError, match="2 of 3 items have no result, the first being item 1"):
        results.gather(local=True)


@pytest.mark.slow
@pytest.mark.parametrize("nest", [lambda row: row, lambda row: {"scores": (row, 1)}])
def test_a_row_of_a_tensor_travels_without_its_batch(nest):
    batch, results = need("torch").rand(64, 3000), batching.OrderedResults(64)
    results.add(range(64), map(nest, batch))
    rows = results.gather(local=True)
    assert len(pickle.dumps(rows)) < 1.1 * batch.numel() * 4
    assert repr(rows[5]) == repr(nest(batch[5]))
