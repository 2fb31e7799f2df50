import contextlib
import itertools
import json

import numpy as np
import pytest

import batching
from tests.adapters.model import (
    Model,
    checkpointed_loop,
    everyone,
    optimizer_of,
    parallel,
    torch,
    two_processes,
)
from tests.adapters.support import (
    ITEMS,
    LENGTHS,
    RANK,
    WORLD,
    Crash,
    Seen,
    example,
    expected,
    flat,
    new_sampler,
)
from tests.support import need

DataLoader = torch.utils.data.DataLoader
from batching.torch import Loader, ResidentStore, StatefulLoader, check_ranks, pad_collate  # noqa: E402

STEPS = len(expected(epochs=1))


def indices_of(loader):
    return [batch[1].tolist() for batch, _ in loader]


class Logged:
    """Writes down each item that any worker loads."""

    def __init__(self, path):
        self.path = path

    def __len__(self):
        return len(ITEMS)

    def __getitem__(self, index):
        with self.path.open("a") as log:
            print(index, file=log)
        return ITEMS[index]


def train(folder, workers, limit=None, dataset=ITEMS):
    model, loader = Model(Seen(limit)), Loader(dataset, new_sampler(), num_workers=workers)
    with contextlib.suppress(Crash):
        checkpointed_loop(folder, parallel(model), optimizer_of(model), loader)
    everyone(None)
    return model


def test_three_epochs_hold_each_item_once_over_all_ranks(folder):
    seen = train(folder, workers=0).seen
    assert seen == expected()
    for epoch in range(3):
        shares = everyone(flat(seen[epoch * STEPS : (epoch + 1) * STEPS]))
        assert flat(shares) == list(range(len(ITEMS)))


@pytest.mark.parametrize(("workers", "stop"), [(2, STEPS + 2), (0, STEPS + 2), (0, 2 * STEPS)])
def test_a_resume_is_exact_and_loads_nothing_that_it_skips(folder, workers, stop):
    first = train(folder, workers, stop)
    second = train(folder, workers, dataset=Logged(folder / f"loaded{RANK}"))
    assert len(first.seen) == stop and first.seen + second.seen == expected()
    assert sorted(map(int, (folder / f"loaded{RANK}").read_text().split())) == flat(second.seen)
    assert torch.equal(second.weight, train(folder / "alone", 0).weight)


@pytest.mark.parametrize("kind", [Loader, StatefulLoader])
def test_the_state_of_every_step_resumes_with_persistent_workers(kind):
    need("torchdata")
    loader = kind(ITEMS, new_sampler(), num_workers=1, persistent_workers=True)
    states = [loader.state_dict()]
    states += [loader.state_dict() for _ in range(2) for _ in loader]
    for done, state in enumerate(states):
        loader.load_state_dict(state)
        rest = [batch for _ in range(loader.epoch, 2) for batch in indices_of(loader)]
        assert rest == expected(epochs=2)[done:]


def test_a_position_set_before_the_loader_stays_and_the_users_sampler_stays_live():
    source = new_sampler(rank=RANK, world_size=WORLD)
    source.seek(1, 2)
    sampler = new_sampler()
    sampler.load_state_dict(source.state_dict())
    batches = iter(Loader(ITEMS, sampler, num_workers=1))
    assert next(batches)[0][1].tolist() == expected()[STEPS + 2]
    source.seek(1, 3)
    assert sampler.state_dict() == source.state_dict()


def test_a_smaller_budget_on_other_ranks_finishes_the_epoch():
    before = new_sampler(world_size=3)
    before.seek(1, 2)
    loader = Loader(ITEMS, new_sampler(budget=120), new_limits=True)
    loader.load_state_dict(json.loads(json.dumps(before.state_dict())))
    rest = everyone(flat(indices_of(loader)))
    assert flat([*rest, *before.plan(1, all_ranks=True)[:6]]) == list(range(len(ITEMS)))
    assert loader.meter.result().items == len(flat(rest))


def test_torchdatas_state_resumes_under_other_limits():
    need("torchdata")
    first = StatefulLoader(ITEMS, new_sampler(), num_workers=1)
    seen = indices_of(itertools.islice(first, 3))
    second = StatefulLoader(ITEMS, new_sampler(budget=120), num_workers=1)
    second.load_state_dict(first.state_dict(), new_limits=True)
    assert flat(everyone(flat(seen + indices_of(second)))) == list(range(len(ITEMS)))


def test_the_meter_covers_all_ranks_and_the_batches_before_a_resume():
    loader = Loader(ITEMS, new_sampler())
    whole = batching.measure(LENGTHS, loader.sampler, world_size=WORLD)
    loader.sampler.seek(0, 2)
    meter = loader.meter
    for step, _ in enumerate(loader, 3):
        assert meter.result().batches == step * WORLD
    assert meter.as_dict("") == pytest.approx(whole.as_dict())
    indices_of(loader)
    assert meter.result().missing == 0 and 0 < meter.result().repeat_rate < 1


def test_rounded_batches_keep_the_budget_and_count_as_padding():
    loader = Loader(ITEMS, new_sampler(budget=batching.Budget(200, pad_to_multiple=8)))
    shapes = [features.shape[:2] for (features, _), _ in loader]
    assert all(steps % 8 == 0 and size * steps <= 200 for size, steps in shapes)
    assert loader.meter.result().padded == sum(everyone(sum(map(np.prod, shapes))))


@pytest.mark.parametrize("per_frame", [False, True])
def test_weighted_gradients_are_the_steps_sum_over_the_mean_count_of_a_step(per_frame):
    model, gradients = Model(per_frame=per_frame), []

    def gradient(indices):
        alone = Model(per_frame=per_frame)
        alone(*pad_collate([ITEMS[index] for index in indices])).backward()
        return alone.weight.grad

    sampler, wrapped = new_sampler(using=[batching.Steps(accumulate=2)]), parallel(model)
    loader = Loader(ITEMS, sampler, counts=LENGTHS if per_frame else None)
    for batch in loader:
        (loader.weight * wrapped(*batch)).backward()
        if loader.ends_step:
            gradients.append(model.weight.grad.clone())
            model.zero_grad()
    shares, unweighted = everyone(list(model.seen)), []
    assert 2 * len(gradients) == len(model.seen) > 0
    for step, found in enumerate(gradients):
        batches = [batch for share in shares for batch in share[2 * step : 2 * step + 2]]
        counts = LENGTHS if per_frame else np.ones(len(ITEMS))
        mean_count = counts.sum() / len(gradients)
        large = gradient(flat(batches)) * counts[flat(batches)].sum() / mean_count
        torch.testing.assert_close(found, large, rtol=1e-12, atol=1e-14)
        unweighted.append((torch.stack(list(map(gradient, batches))).mean(0) - large).abs().max())
    assert max(unweighted) > 1e-4


class Counting(list):
    """A dataset with a state of its own: how many items this copy has loaded."""

    loaded = 0

    def __getitem__(self, index):
        self.loaded += 1
        return [self.loaded], index

    def state_dict(self):
        return {"loaded": self.loaded}

    def load_state_dict(self, state):
        self.loaded = state["loaded"]


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdata_resumes_the_datasets_own_state_too(workers):
    need("torchdata")

    def run(state=None):
        loader = StatefulLoader(Counting(ITEMS), new_sampler(), num_workers=workers)
        if state:
            loader.load_state_dict(state)
            next(iter(loader))  # a look costs neither position
        for _ in range(loader.epoch, 3):
            for (counts, indices), _ in loader:
                yield indices.tolist(), counts.tolist(), loader.state_dict()

    whole = list(run())
    assert [step[0] for step in whole] == expected()
    resumed = list(run(whole[STEPS + 2][2]))
    assert [step[:2] for step in resumed] == [step[:2] for step in whole[STEPS + 3 :]]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_sampler_with_a_rank_resumes_in_torchdatas_own_loader(workers):
    stateful = need("torchdata.stateful_dataloader").StatefulDataLoader
    first, second = (
        stateful(
            ITEMS,
            batch_sampler=new_sampler(rank=RANK, world_size=WORLD),
            collate_fn=pad_collate,
            num_workers=workers,
        )
        for _ in range(2)
    )
    states = [first.state_dict() for _ in range(2) for _ in first]
    second.load_state_dict(states[STEPS + 1])
    assert indices_of(second) + indices_of(second) == expected()[STEPS + 2 :]


def test_results_come_back_in_corpus_order():
    names = {"dataset": ITEMS, "lengths": LENGTHS, "model": lambda batch: 2 * batch[1]}
    outputs = example("training.md", "Evaluation", **names)["outputs"]
    assert outputs == list(range(0, 2 * len(ITEMS), 2))


def test_an_item_that_two_ranks_decoded_counts_once():
    share = list(torch.utils.data.DistributedSampler(range(5), WORLD, RANK))
    results = batching.OrderedResults(5)
    results.add(torch.tensor(share), share)
    assert results.gather() == [0, 1, 2, 3, 4]


def test_agreeing_ranks_pass_the_check_and_a_later_epoch_does_not():
    sampler = new_sampler(rank=RANK, world_size=WORLD)
    check_ranks(sampler)
    sampler.set_epoch(RANK)
    if WORLD > 1:
        with pytest.raises(ValueError, match="epoch: 0 on rank 0, 1 on rank 1"):
            check_ranks(sampler)


@two_processes
@pytest.mark.parametrize(
    ("difference", "build"),
    [
        ("seed", lambda: new_sampler(seed=RANK)),
        ("budget", lambda: new_sampler(budget=200 + RANK)),
        ("lengths", lambda: batching.RandomBatchSampler(np.roll(LENGTHS, RANK), batch_size=4)),
    ],
)
def test_a_loader_stops_on_every_rank_if_they_disagree(difference, build):
    with pytest.raises(ValueError, match=f"samplers differ .{difference}: "):
        next(iter(Loader(ITEMS, build())))


@two_processes
def test_wrong_shares_are_refused():
    for sampler in new_sampler(), new_sampler(world_size=2), new_sampler(rank=RANK, world_size=3):
        with pytest.raises(ValueError, match="its own rank"):
            check_ranks(sampler)
    with pytest.raises(ValueError, match="without rank and world_size"):
        Loader(ITEMS, new_sampler(rank=RANK, world_size=4))


@two_processes
def test_a_bare_sampler_needs_a_rank_or_an_explicit_world_size_of_one():
    with pytest.raises(RuntimeError, match=r"batching\.torch\.Loader"):
        next(iter(DataLoader(ITEMS, batch_sampler=new_sampler(), collate_fn=pad_collate)))
    whole = DataLoader(ITEMS, batch_sampler=new_sampler(world_size=1), collate_fn=pad_collate)
    assert flat(indices_of(whole)) == list(range(len(ITEMS)))


@two_processes
def test_a_group_decides_the_share():
    groups = [torch.distributed.new_group([rank]) for rank in range(WORLD)]
    assert indices_of(Loader(ITEMS, new_sampler(), group=groups[RANK])) == new_sampler().plan(0)


@pytest.mark.parametrize(
    ("count", "using"),
    [
        (1, []),
        (5, []),
        (5, [batching.Groups([0, 0, 1, 1, 1]), batching.Steps(same_group=True)]),
        (5, [batching.Local(machines=2)]),
    ],
)
def test_inference_may_leave_the_ranks_uneven(count, using):
    def build(**options):
        sampler = batching.SortedBatchSampler(LENGTHS[:count], batch_size=1, using=using)
        return Loader(ITEMS[:count], sampler, **options)

    loader = build(uneven=True)
    for _ in range(2):
        seen = indices_of(loader)
        assert len(seen) == len(loader) and flat(everyone(flat(seen))) == list(range(count))
        assert loader.meter.result().missing == 0
    if WORLD > 1:
        with pytest.raises(ValueError, match="uneven=True"):
            build()


def test_a_resident_store_gives_each_rank_its_share():
    loader = ResidentStore([np.full(n, index) for index, n in enumerate(LENGTHS)]).loader(
        new_sampler()
    )
    assert [batch[:, 0].tolist() for _ in range(3) for batch, _ in loader] == expected()
    with pytest.raises(ValueError, match="do not have the sampler's lengths"):
        list(ResidentStore([np.ones(length) for length in LENGTHS[::-1]]).loader(new_sampler()))


@two_processes
def test_processes_that_split_one_model_pass_the_check_unless_they_differ():
    check_ranks(new_sampler(world_size=1))
    with pytest.raises(ValueError, match="seed: 0 on rank 0, 1 on rank 1"):
        check_ranks(new_sampler(world_size=1, seed=RANK))


@two_processes
@pytest.mark.skipif(torch.__version__ < "2.13", reason="older FSDP needs a GPU")
def test_a_model_sharded_by_fsdp_gets_the_gradient_of_the_whole_step():
    model, whole = torch.distributed.fsdp.fully_shard(Model()), Model()
    loader = Loader(ITEMS, batching.StepBatchSampler(LENGTHS, len(ITEMS), accumulate=2))
    for batch in loader:
        (loader.weight * model(*batch)).backward()
    whole(*pad_collate(ITEMS)).backward()
    torch.testing.assert_close(model.weight.grad.full_tensor(), whole.weight.grad)
