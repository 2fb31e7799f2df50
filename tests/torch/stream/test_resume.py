"""The stream's own state, alone and in torchdata's loader."""

import itertools
import json
from functools import partial
from itertools import islice

import pytest

from tests.stream.support import (
    ITEMS,
    check_resuming,
    ids,
    load,
    make,
    stateful,
    stored,
)

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:in a stream", "ignore:This DataLoader", "ignore:'set_vital'"
    ),
]


def rotated(epoch, count=100):
    return ITEMS[epoch : epoch + count]


class Counting:
    """An endless source with a state of its own, which ``slip`` makes wrong."""

    def __init__(self, slip=0):
        self.state, self.start, self.read, self.slip = {}, 0, 0, slip

    def __iter__(self):
        start, self.start = self.start, 0
        for self.state["last"] in itertools.count(start):
            self.read += 1
            yield {"id": self.state["last"], "tokens": [1] * (1 + self.state["last"] ** 2 % 37)}

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.start = state["last"] + 1 + self.slip


class OnItsIterator(Counting):
    def __iter__(self):
        self.items = super().__iter__()
        return self

    def __next__(self):
        return next(self.items)


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (100, {"buffer_size": 30}),
        (90, {"buffer_size": 30, "strategy": "auto:quick=true"}),  # it ends with a buffer
        (61, {"buffer_size": 30, "budget": None, "batch_size": 10}),
        (20, {"buffer_size": 30}),
    ],
)
def test_every_position_resumes(count, options):
    options = {"strategy": "alternated", "budget": 300} | options
    check_resuming(lambda: make(partial(rotated, count=count), **options))


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (3, False), (2, True)])
def test_torchdata_resumes_in_any_epoch(workers, persistent):
    def new_loader():
        stream = make(rotated, strategy="alternated", sharded=False, buffer_size=14)
        return stateful(stream, workers, persistent_workers=persistent)

    check_resuming(new_loader, every=23 if workers else 7)


@pytest.mark.parametrize("workers", [None, 0, 2])
def test_a_state_from_after_a_pass_begins_the_next(workers):
    def new_loader():
        stream = make(rotated, strategy="random", sharded=False)
        return stream if workers is None else stateful(stream, workers)

    loader, resumed = new_loader(), new_loader()
    ids(loader)
    resumed.load_state_dict(loader.state_dict())
    assert [ids(resumed), ids(resumed)] == [ids(loader), ids(loader)]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("on_iterator", [False, True])
def test_a_source_with_a_state_is_not_read_from_its_start(ranks, on_iterator):
    def new_stream(source):
        options = {"sharded": False, "rank": ranks - 1, "world_size": ranks, "buffer_size": 20}
        return make((lambda _: source) if on_iterator else source, strategy="sorted", **options)

    kind = OnItsIterator if on_iterator else Counting
    stream, resumed = new_stream(kind()), new_stream(source := kind())
    assert sum(map(len, islice(batches := iter(stream), 100))) > 500
    resumed.load_state_dict(stored(state := stream.state_dict()))
    assert len(json.dumps(state)) < 500
    rest = iter(resumed)
    assert next(rest) == next(batches) and source.read <= 2 * 20 * ranks
    assert ids(islice(rest, 30)) == ids(islice(batches, 30))


def test_a_source_whose_state_slips_is_read_from_its_start():
    stream, resumed = (make(Counting(slip=1), strategy="sorted") for _ in range(2))
    list(islice(batches := iter(stream), 40))
    resumed.load_state_dict(stream.state_dict())
    with pytest.warns(UserWarning, match="own state does not bring back"):
        assert ids(islice(resumed, 30)) == ids(islice(batches, 30))


def saved_after(count, stream):
    list(islice(stream, count))
    return stream.state_dict()


def test_set_epoch_keeps_a_position_only_in_its_epoch():
    state, stream = saved_after(5, make(strategy="random")), make(strategy="random")
    first, second = ids(stream), ids(stream)
    for epoch, wanted in (0, first[5:]), (1, second):
        stream.load_state_dict(state)
        stream.set_epoch(epoch)
        assert ids(stream) == wanted
    stream.set_epoch(0)
    assert ids(stream) == first


@pytest.mark.parametrize("other", [ITEMS[1:], ITEMS[:90]])
def test_other_items_are_refused(other):
    stream = make(other, strategy="sorted")
    stream.load_state_dict(saved_after(30, make(strategy="sorted")))
    with pytest.raises(ValueError, match="cannot resume: from item .* other lengths"):
        next(iter(stream))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed": 1}, "seed: 0 in the state, 1 here"),
        ({"budget": 300}, "budget: 200.0 in the state, 300.0 here"),
        ({"buffer_size": 91}, "buffer_size: 90 in the state, 91 here"),
        ({"strategy": "auto:max_padding=0.1"}, "strategy: 'auto.*0.05' in the state"),
        ({"strategy": "auto:quick=true"}, "quick: False in the state, True here"),
        ({"rank": 1, "world_size": 2}, "rank: 0 in the state, 1 here; world_size: 1 in"),
    ],
)
def test_a_state_from_other_options_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        make(**options).load_state_dict(make().state_dict())


def test_other_states_and_versions_are_refused():
    with pytest.raises(ValueError, match="not the state of a BatchedStream: got the keys"):
        make().load_state_dict({"epoch": 1})
    with pytest.raises(ValueError, match="version 4 and this release knows up to 3"):
        make().load_state_dict(make().state_dict() | {"version": 4})
    state = make().state_dict()
    with pytest.raises(ValueError, match="planner 9"):
        make().load_state_dict(state | {"position": state["position"] | {"planner": 9}})
    with pytest.raises(ValueError, match="spread must be true or false"):
        make().load_state_dict(state | {"position": state["position"] | {"spread": "no"}})


def test_a_state_from_other_workers_is_refused():
    loader, other = (stateful(make(sharded=False), workers) for workers in (2, 1))
    ids(loader)
    other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="workers: 2 in the state, 1 here") as refusal:
        iter(other)
    refusal.traceback[-2].locals["self"]._shutdown_workers()  # or collecting it waits for them


def test_a_plain_data_loaders_workers_cannot_save_or_take_a_position():
    stream = make(strategy="random")
    state = saved_after(3, stream)
    next(iter(load(stream, 1)))
    with pytest.raises(RuntimeError, match="only its workers know the position"):
        stream.state_dict()
    stream.load_state_dict(state)
    with pytest.raises(RuntimeError, match="saved without workers"):
        next(batches := iter(load(stream, 1)))
    batches._shutdown_workers()
