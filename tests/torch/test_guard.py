"""The guard against sharding twice also sees through a subclass's own ``__iter__``."""

import pytest

import batching
from tests.support import need


class Yielding(batching.RandomBatchSampler):
    def __iter__(self):
        yield from super().__iter__()


class Listing(Yielding):
    def __iter__(self):
        return (batch[::-1] for batch in super().__iter__())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [batching.RandomBatchSampler, Yielding, Listing])
def test_accelerate_may_not_shard_a_subclass_again(kind):
    need("accelerate")
    from accelerate.data_loader import BatchSamplerShard

    sampler = kind(range(44), batch_size=2, world_size=2)
    assert len(list(sampler)) == 11
    with pytest.raises(RuntimeError, match="would lose data"):
        list(BatchSamplerShard(sampler, num_processes=2, even_batches=False))
