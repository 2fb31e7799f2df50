"""The position under Gluon's own loader, whose workers draw ahead."""

import batching
from tests.support import need


def test_a_look_moves_nothing_and_a_state_counts_the_batches_received():
    sampler = batching.RandomBatchSampler(range(1, 41), batch_size=4)
    loader = need("mxnet").gluon.data.DataLoader(
        list(range(40)), batch_sampler=sampler, num_workers=2, thread_pool=True
    )
    next(iter(loader))
    states = [sampler.state_dict() for _ in loader]
    positions = [(state["epoch"], state["consumed"]) for state in states]
    assert positions == [*((0, received) for received in range(1, 10)), (1, 0)]
