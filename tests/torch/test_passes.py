"""A look at one batch, and the position under loaders whose workers draw ahead."""

import pickle
from itertools import islice

import pytest

import batching
from tests.core.cases import speech
from tests.private_names import missing
from tests.support import need

LENGTHS = speech(80)
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")


class Wrapped(batching.RandomBatchSampler):
    def __iter__(self):
        yield from super().__iter__()


def new(kind=batching.RandomBatchSampler, batch_size=8):
    return kind(LENGTHS, batch_size=batch_size)


def data_loader(sampler, **options):
    kind = need("torch.utils.data").DataLoader
    return kind(range(len(LENGTHS)), batch_sampler=sampler, collate_fn=list, **options)


def rest_of(state):
    """The batches that a resumed run gets in epoch 0."""
    resumed = new()
    resumed.load_state_dict(state)
    return list(resumed) if resumed.epoch == 0 else []


def test_the_private_names_of_a_data_loader_exist():
    iterator = iter(data_loader(new(), num_workers=1))
    assert missing("core/private.py", iterator) <= {"_in_order"}  # PyTorch has it from 2.6 on


def test_a_look_moves_nothing():
    sampler = new()
    sampler.seek(3, 4)
    state = sampler.state_dict()
    batches = iter(sampler)
    next(batches)
    assert sampler.epoch == 3
    assert sampler.state_dict()["consumed"] == 5
    batches.close()
    assert list(batches) == []
    assert sampler.state_dict() == state
    assert list(sampler) == sampler.plan(3)[4:]


def test_a_look_at_the_last_batch_counts():
    sampler = new()
    sampler.seek(0, 9)
    next(iter(sampler))
    assert sampler.epoch == 1


def test_an_epoch_that_is_selected_during_the_first_batch_stays():
    sampler = new()
    for number, _ in enumerate(sampler):
        if number == 0:
            sampler.set_epoch(7)
    assert sampler.epoch == 7


@pytest.mark.parametrize("batch_size", [8, 40])  # the second has fewer batches than are drawn ahead
@pytest.mark.parametrize("persistent", [False, True])
def test_a_look_through_workers_moves_nothing(batch_size, persistent):
    sampler = new(batch_size=batch_size)
    loader = data_loader(sampler, num_workers=2, persistent_workers=persistent)
    next(iter(loader))
    assert list(loader) == sampler.plan(0)
    assert list(islice(loader, 2)) == sampler.plan(1)[:2]
    assert sampler.epoch == 2


@pytest.mark.parametrize(("workers", "prefetch"), [(0, None), (1, 1), (2, 3)])
def test_a_state_under_workers_has_exactly_the_batches_not_received(workers, prefetch):
    sampler = new()
    loader = data_loader(sampler, num_workers=workers, prefetch_factor=prefetch)
    for received, _ in enumerate(loader, 1):
        assert rest_of(sampler.state_dict()) == sampler.plan(0)[received:]
        assert pickle.loads(pickle.dumps(sampler)).state_dict() == sampler.state_dict()
    assert sampler.state_dict()["epoch"] == 1


def test_with_a_wrapper_between_it_and_the_workers_a_state_needs_consumed():
    sampler = new(Wrapped)
    loader = data_loader(sampler, num_workers=1)
    next(iter(loader))
    for received, _ in enumerate(islice(loader, 9), 1):
        with pytest.raises(RuntimeError, match="consumed="):
            sampler.state_dict()
        assert rest_of(sampler.state_dict(received)) == sampler.plan(0)[received:]
    list(loader)
    assert sampler.state_dict()["epoch"] == 2


@pytest.mark.slow
def test_accelerates_loader_with_workers_never_loses_the_last_batch():
    sampler = new()
    loader = need("accelerate.data_loader").prepare_data_loader(data_loader(sampler, num_workers=1))
    for received, _ in enumerate(loader, 1):
        if received < len(sampler):
            with pytest.raises(RuntimeError, match="consumed"):
                sampler.state_dict()
    assert sampler.state_dict()["epoch"] == 1


@pytest.mark.slow
def test_accelerates_loader_holds_a_batch_back():
    sampler = new()
    loader = need("accelerate.data_loader").prepare_data_loader(data_loader(sampler))
    next(iter(loader))
    for received, _ in enumerate(loader, 1):
        assert rest_of(sampler.state_dict()) == sampler.plan(0)[received:]
    assert sampler.epoch == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_stays_exact(workers):
    kind = need("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (
        kind(range(80), batch_sampler=new(), collate_fn=list, num_workers=workers) for _ in "12"
    )
    next(iter(first))
    for received, _ in enumerate(first, 1):
        assert rest_of(first.batch_sampler.state_dict()) == new().plan(0)[received:]
        if received == 7:
            second.load_state_dict(first.state_dict())
    assert list(second) == new().plan(0)[7:]
    assert list(second) == new().plan(1)


@pytest.mark.parametrize(("workers", "prefetch"), [(0, None), (1, 1), (2, 3)])
def test_a_look_at_a_stream_moves_nothing(workers, prefetch):
    def loader():
        stream = need("batching.torch").BatchedStream(
            range(80), LENGTHS.item, strategy="random", batch_size=4, sharded=False
        )
        options = {"num_workers": workers, "prefetch_factor": prefetch, "collate_fn": list}
        return need("torch.utils.data").DataLoader(stream, batch_size=None, **options)

    plain, looked_at = loader(), loader()
    first, second = list(plain), list(plain)
    next(iter(looked_at))
    assert list(looked_at) == first
    assert list(looked_at) == second != first


@pytest.mark.slow
def test_a_look_at_a_stream_with_a_spawned_worker_moves_nothing():
    stream = need("batching.torch").BatchedStream(range(80), float, strategy="random", batch_size=4)
    options = {"num_workers": 1, "prefetch_factor": 4, "multiprocessing_context": "spawn"}
    first = next(iter(need("torch.utils.data").DataLoader(stream, batch_size=None, **options)))
    assert next(iter(stream)) == first


def test_a_look_at_a_resumed_stream_keeps_its_position():
    kind = need("batching.torch").BatchedStream
    stream, resumed = (kind(range(80), LENGTHS.item, strategy="random", budget=60) for _ in "12")
    batches = iter(stream)
    list(islice(batches, 3))
    resumed.load_state_dict(stream.state_dict())
    next(iter(resumed))
    assert resumed.state_dict() == stream.state_dict()
    assert list(resumed) == list(batches)
