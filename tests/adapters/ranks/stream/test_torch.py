import contextlib

import pytest

from tests.adapters.model import Model, checkpointed_loop, everyone, parallel, torch, two_processes
from tests.adapters.ranks.stream.support import batches_of, new_stream, reference
from tests.adapters.support import LENGTHS, RANK, WORLD, Crash, Seen

from batching.torch import BatchedStream, Loader  # isort: skip


def train(folder, accumulate, limit=None):
    model, loader = Model(Seen(limit)), Loader(new_stream(), accumulate=accumulate)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    with contextlib.suppress(Crash):
        checkpointed_loop(folder, parallel(model), optimizer, loader)
    everyone(None)
    return model, loader


@pytest.mark.parametrize(("accumulate", "stop"), [(1, 6), (3, 13)])
def test_uneven_ranks_train_on_each_item_once_across_a_resume(folder, accumulate, stop):
    train(folder, accumulate, stop)
    model, loader = train(folder, accumulate)
    assert torch.allclose(model.weight, reference(accumulate), rtol=1e-12)
    last = [batches_of(rank, 2) for rank in range(WORLD)]
    assert loader.idle == len(last[0]) - len(last[RANK])
    found = loader.meter.result()
    assert (found.steps, found.batches) == (len(last[0]), sum(map(len, last)))
    assert found.real == sum(LENGTHS[i] for batches in last for batch in batches for i in batch)
    assert (found.straggler_waste > 0.25) == (WORLD > 1)
    assert all(state == loader.state_dict() for state in everyone(loader.state_dict()))


@two_processes
def test_a_loop_that_ignores_the_weight_stops_on_all_ranks_before_any_repeat():
    seen = []
    with pytest.raises(RuntimeError, match=r"by loader\.weight"):
        for (_, indices), _ in Loader(new_stream()):
            seen.append(indices.tolist())
    assert seen == batches_of(RANK, 0)[: len(batches_of(1, 0))]


@two_processes
def test_ranks_that_differ_are_refused():
    with pytest.raises(ValueError, match="seed: 0 on process 0, 1 on process 1"):
        next(iter(Loader(new_stream(seed=RANK))))


@two_processes
def test_processes_in_groups_of_their_own_each_load_everything():
    groups = [torch.distributed.new_group([rank]) for rank in range(WORLD)]
    stream = BatchedStream(range(30), float, strategy="sorted", batch_size=4)
    assert sum(Loader(stream, group=groups[RANK], collate_fn=len)) == 30


@two_processes
def test_a_given_group_carries_the_messages():
    stream = BatchedStream(range(1 - RANK), float, strategy="sorted", budget=4, sharded=True)
    loader = Loader(stream, group=torch.distributed.new_group([0, 1]), collate_fn=list)
    assert [(batch, loader.weight) for batch in loader] == [([0], 0 if RANK else 1)]
