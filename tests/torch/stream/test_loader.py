"""A stream in `Loader`, in one process. ``adapters/ranks`` has the tests on two."""

import random
from functools import partial
from itertools import islice

import numpy as np
import pytest

import batching
from tests.adapters.support import flat
from tests.stream.support import ITEMS, check_resuming, ids, load, make, token_count, torch
from tests.support import need

Loader = need("batching.torch").Loader
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:in a stream", "ignore:This DataLoader"),
]


def uneven(epoch):
    worker = getattr(torch.utils.data.get_worker_info(), "id", 0)
    return ITEMS[100 * worker + epoch :][: [10, 60, 30][worker]]


def new_stream(strategy="alternated", **options):
    return make(uneven, strategy=strategy, sharded=True, buffer_size=20, **options)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (3, True)])
def test_it_gives_a_data_loaders_batches_and_resumes_them(workers, persistent):
    options = {"persistent_workers": persistent, "accumulate": 2}
    whole = check_resuming(
        lambda: load(new_stream(), workers, Loader, **options), every=14 if workers else 1
    )
    plain = load(new_stream("alternated:spread=true"), workers)  # the default with accumulation
    assert whole == [ids(plain) for _ in whole]


def test_a_position_can_be_loaded_into_a_running_loader():
    loader = load(new_stream(), 2, Loader, persistent_workers=True)
    list(islice(batches := iter(loader), 3))
    state, rest = loader.state_dict(), ids(batches)
    assert loader.epoch == loader.state_dict()["epoch"] == 1
    loader.load_state_dict(state)
    loader.set_epoch(0)
    assert loader.state_dict() == state
    assert ids(loader) == rest


@pytest.mark.parametrize("workers", [0, 1])
def test_a_look_at_the_first_batch_moves_nothing(workers):
    options = {"persistent_workers": bool(workers)}
    whole, loader = (load(make(ITEMS[:60]), workers, Loader, **options) for _ in range(2))
    batches, states = zip(*((ids([b])[0], whole.state_dict()) for b in whole), strict=True)
    kept = iter(loader)
    next(kept)
    assert loader.epoch == 0
    assert ids(loader) == list(batches)

    loader.load_state_dict(states[0])
    next(iter(loader))
    assert loader.state_dict() == states[0]
    assert ids(loader) == list(batches[1:])

    loader.load_state_dict(states[-2])
    next(iter(loader))  # the epoch's last batch
    assert loader.epoch == 1


def test_augmentation_in_workers_goes_on_after_a_resume_as_in_the_unbroken_run():
    def noisy(_):
        return ({**item, "noise": random.random()} for item in ITEMS[:60])

    def collate(items):
        return items[0]["noise"], random.random(), np.random.rand(), torch.rand(()).item()

    whole, resumed = (
        Loader(make(noisy, buffer_size=20), collate_fn=collate, num_workers=1) for _ in range(2)
    )
    draws, states = zip(*((tuple(each), whole.state_dict()) for each in whole), strict=True)
    resumed.load_state_dict(states[4])
    assert list(map(tuple, resumed)) == list(draws[5:])
    assert len(set(np.ravel(draws))) == 4 * len(draws)


def test_other_workers_take_over_only_between_epochs():
    loader, other = (load(make(sharded=False), workers, Loader) for workers in (0, 2))
    next(batches := iter(loader))
    with pytest.raises(ValueError, match="workers: 1 in the state, 2 here"):
        other.load_state_dict(loader.state_dict())
    list(batches)
    other.load_state_dict(loader.state_dict())
    assert other.epoch == 1


@pytest.mark.parametrize("counts", [None, token_count])
def test_weights_and_meter(counts):
    budget = batching.Budget(300, quadratic=50)
    loader = load(make(budget=budget), 0, Loader, accumulate=3, counts=counts)
    batches, weights, ends = zip(
        *((b, loader.weight, loader.ends_step) for b in loader), strict=True
    )
    terms = [sum(map(counts, batch)) if counts else len(batch) for batch in batches]
    assert weights == pytest.approx([t / (3 * np.mean(terms)) for t in terms], rel=0.2)
    assert list(ends) == [n % 3 == 0 or n == len(ends) for n in range(1, len(ends) + 1)]
    lengths = list(map(token_count, ITEMS))
    wanted = batching.measure(lengths, ids(batches), budget=budget, accumulate=3).as_dict()
    found = loader.meter.as_dict("")
    assert len(found) > 12 and found == pytest.approx({key: wanted[key] for key in found})


@pytest.mark.parametrize("counts", [None, token_count])
def test_a_stream_whose_lengths_drift_weighs_all_alike_from_its_second_epoch(counts):
    def new_loader():
        stream = make(sorted(ITEMS, key=token_count), buffer_size=40)
        return load(stream, 0, Loader, counts=counts)

    def item_weight(loader, batch):
        return loader.weight / (sum(map(counts, batch)) if counts else len(batch))

    loader = new_loader()
    steps = [(item_weight(loader, b), loader.state_dict()) for _ in range(2) for b in loader]
    weights = [weight for weight, _ in steps]
    second = next(n for n, (_, state) in enumerate(steps) if state["epoch"]) + 1
    assert weights[second:] == pytest.approx([weights[-1]] * len(weights[second:]))
    for done in 7, second, second + 7:
        resumed = new_loader()
        resumed.load_state_dict(steps[done - 1][1])
        rest = [item_weight(resumed, b) for _ in range(resumed.epoch, 2) for b in resumed]
        assert rest == weights[done:]


def test_it_leaves_the_global_generator_alone_and_seeds_workers_by_epoch():
    loader = load(make(ITEMS[:5]), 1, Loader, collate_fn=lambda _: torch.initial_seed())
    before = torch.get_rng_state()
    assert list(loader) != list(loader)
    assert torch.equal(before, torch.get_rng_state())


def test_a_pass_that_fails_before_its_first_batch_stays_where_it_was():
    loader = Loader(make([{}]))
    with pytest.raises(ValueError, match="item 0 of the stream"):
        list(loader)
    assert loader.state_dict()["epoch"] == 0


def test_the_streams_own_state_does_not_stand_in_for_the_loaders():
    stream = make(strategy="random")
    list(islice(stream, 2))
    state, loader = stream.state_dict(), Loader(stream)
    list(islice(loader, 2))
    with pytest.raises(RuntimeError, match="save the state of batching.torch.Loader"):
        stream.state_dict()
    stream.load_state_dict(state)
    with pytest.raises(RuntimeError, match="load the Loader's state"):
        next(iter(loader))


def test_an_empty_stream():
    loader = Loader(make([]))
    assert list(loader) == [] and loader.meter.result().batches == 0
    assert loader.state_dict()["epoch"] == 1


def test_bad_arguments(monkeypatch):
    rounded = make(budget=batching.Budget(200, pad_to_multiple=8))
    for build, error, message in [
        (partial(Loader, make(), batching.create("sorted", [1], budget=1)), TypeError, "leave out"),
        (partial(Loader, ITEMS), TypeError, "give a sampler"),
        (partial(Loader, make(), in_order=False), ValueError, "lose track"),
        (partial(Loader, rounded), ValueError, "pass a collate_fn"),
        (partial(Loader, make(), new_limits=True), TypeError, "leave out new_limits"),
        (partial(Loader, make(), uneven=True), TypeError, "leave out uneven"),
        (partial(Loader, make(), num_worker=2), TypeError, "num_worker"),
        (partial(Loader, make(), prefetch_factor=2), ValueError, "prefetch_factor"),
        (partial(make, strategy="auto:quick=true,world_size=2"), ValueError, "every item once"),
    ]:
        with pytest.raises(error, match=message):
            build()
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        next(iter(Loader(make(sharded=False))))


def test_it_is_a_loader_without_a_length():
    class Mine(Loader):
        pass

    for kind in Loader, Mine:
        loader = kind(make(), collate_fn=list)
        assert isinstance(loader, kind) and isinstance(loader, Loader) and loader
        assert not hasattr(loader, "__len__")
        assert len(flat(ids(loader))) == len(ITEMS) and loader.idle == 0
        with pytest.raises(TypeError, match="has no len"):
            len(loader)


def test_a_loop_that_catches_an_error_gets_the_rest_of_the_stream():
    def decode(items):
        return [1 // (item["id"] - 13) for item in items] and items

    batches, found = iter(Loader(make(), collate_fn=decode)), []
    with pytest.raises(ZeroDivisionError, match="the stream's item 13"):
        for batch in batches:
            found += ids([batch])
    assert found + ids(batches) == [b for b in ids(load(make())) if 13 not in b]


def test_a_collate_function_that_changes_a_streams_items_sees_each_unchanged():
    def collate(items):
        for item in items:
            item["tokens"] += 1
        return [(1 // (item.pop("id") - 13), item["tokens"].max()) for item in items]

    def source(_):
        return ({"id": item["id"], "tokens": torch.zeros(token_count(item))} for item in ITEMS)

    loader = Loader(make(source), collate_fn=collate, skip_bad=1, counts="id")
    assert [top for batch in loader for _, top in batch] == [1] * (len(ITEMS) - 1)
    with pytest.raises(ZeroDivisionError, match="the stream's item 13"):
        list(Loader(make(source), collate_fn=collate))


def test_a_streams_item_that_is_unlike_the_others_is_left_out():
    items = [*ITEMS[:37], {"id": 37, "tokens": [[1.0, 2.0]] * 9}, *ITEMS[38:]]
    loader = Loader(make(items), skip_bad=1)
    assert sum(len(batch["id"]) for batch, _ in loader) == len(ITEMS) - 1
    assert "item 37" in str(loader.skipped[0])


def first_worker(state):
    return state["ranks"][0]["workers"][0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state.update(ranks=[]), "ranks must be a list of 1"),
        (lambda state: state.update(consumed=0), "ranks must be a list of 0"),
        (lambda state: state.pop("consumed"), "lacks 'consumed'"),
        (lambda state: state.update(consumed=None), "consumed must be a whole number"),
        (lambda state: state.update(epoch="1"), "epoch must be a whole number"),
        (lambda state: state.update(options=None), "options must be a dict"),
        (lambda state: state.update(mean_count=[1, 1, "a"]), "mean_count must hold"),
        (lambda state: state.update(skipped=3), "skipped must list"),
        (lambda state: state["ranks"][0].update(next_worker=1), "next_worker is 1"),
        (lambda state: state["ranks"][0].update(workers=[]), "workers must be a list of 1"),
        (lambda state: first_worker(state).pop("batches"), "lacks 'batches'"),
        (lambda state: first_worker(state).pop("finished"), "lacks 'finished'"),
        (lambda state: first_worker(state).update(batches=0), "no worker has given a batch"),
        (lambda state: first_worker(state).update(checksum=None), "checksum must be"),
    ],
)
def test_a_damaged_state_is_refused_with_the_cause(damage, cause):
    loader = load(make(strategy="random"), 0, Loader)
    list(islice(loader, 3))
    state = loader.state_dict()
    damage(state)
    with pytest.raises(ValueError, match=f"damaged.*{cause}"):
        loader.load_state_dict(state)
