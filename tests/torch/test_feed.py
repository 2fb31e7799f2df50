import pytest

import batching
from tests.adapters.feed_checks import FRAMES, FeedChecks, arrays
from tests.support import need

need("torch")
from batching.torch import Loader  # noqa: E402


class TestFeed(FeedChecks):
    Loader, collating = Loader, "collate_fn"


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
