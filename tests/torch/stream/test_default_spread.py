"""What ``spread`` is for a stream where nobody gives it."""

import pytest

from tests.core.cases import speech
from tests.support import need

LENGTHS = speech(1600)


@pytest.mark.parametrize(("world_size", "accumulate"), [(1, 1), (1, 2), (2, 1)])
def test_a_stream_of_alternated_is_spread_only_where_a_step_has_several_batches(
    world_size, accumulate
):
    torch = need("batching.torch")

    def batches(strategy):
        options = {"strategy": strategy, "budget": 60, "sharded": False}
        stream = torch.BatchedStream(
            range(400), LENGTHS.item, rank=0, world_size=world_size, **options
        )
        if world_size > 1:
            return list(stream)
        return list(torch.Loader(stream, accumulate=accumulate, collate_fn=list))

    expected = world_size * accumulate > 1
    assert batches("alternated") == batches(f"alternated:spread={expected}")
    assert batches("alternated") != batches(f"alternated:spread={not expected}")
