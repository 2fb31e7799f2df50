import contextlib

import pytest

import batching
from tests.adapters.model import Model, everyone, optimizer_of, torch, two_processes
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

accelerate = need("accelerate")
from batching.accelerate import Loader  # noqa: E402
from batching.torch import pad_collate  # noqa: E402

STEPS = len(expected(epochs=1))


def new_accelerator(**options):
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()
    accelerator = accelerate.Accelerator(cpu=True, **options)
    assert accelerator.num_processes == WORLD
    return accelerator


def train(checkpoint, workers, accumulate, limit=None):
    model = Model(Seen(limit))
    names = {"model": model, "optimizer": optimizer_of(model), "checkpoint": checkpoint}
    names |= {"dataset": ITEMS, "sampler": new_sampler(), "workers": workers}
    accelerator = new_accelerator(gradient_accumulation_steps=accumulate)
    with contextlib.suppress(Crash):
        example("trainers.md", "Accelerate", accelerator=accelerator, **names)
    everyone(None)
    return model


@pytest.mark.parametrize(
    ("workers", "accumulate", "stop"), [(2, 1, STEPS + 3), (0, 2, 14), (0, 4, 16)]
)
def test_three_epochs_and_a_resume(folder, workers, accumulate, stop):
    whole = train(folder / "alone", 0, accumulate)
    first = train(folder / "state", workers, accumulate, stop)
    second = train(folder / "state", workers, accumulate)
    assert len(first.seen) == stop
    assert whole.seen == first.seen + second.seen == expected(new_sampler(accumulate=accumulate))
    assert torch.equal(second.weight, whole.weight)


def test_a_smaller_budget_finishes_the_epoch(folder):
    first, accelerator = train(folder / "state", 0, 1, STEPS + 2), new_accelerator()
    loader = Loader(accelerator, ITEMS, new_sampler(budget=120), new_limits=True)
    accelerator.load_state(folder / "state")
    seen = first.seen[STEPS:] + [batch[1].tolist() for batch, _ in loader]
    assert flat(everyone(flat(seen))) == list(range(len(ITEMS)))


def test_preparing_it_changes_nothing_and_accumulation_ends_with_the_epoch():
    accelerator = new_accelerator(gradient_accumulation_steps=STEPS + 1)
    loader, seen = accelerator.prepare(Loader(accelerator, ITEMS, new_sampler(spread=False))), []
    for batch, _ in loader:
        with accelerator.accumulate():
            seen.append((batch[1].tolist(), accelerator.sync_gradients))
    planned = expected(new_sampler(spread=False), epochs=1)
    assert seen == [(batch, n == STEPS) for n, batch in enumerate(planned, 1)]


def test_it_trains_and_evaluates_as_a_stock_loader_does_on_the_same_batches():
    runs = []
    for ours in True, False:
        accelerator = new_accelerator(gradient_accumulation_steps=4)
        accelerator.even_batches, model, history = False, Model(), []
        optimizer = optimizer_of(model)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, 20)
        prepared, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
        loader = Loader(accelerator, ITEMS, new_sampler())
        for epoch in range(2):
            if not ours:
                batches = list(
                    new_sampler(world_size=WORLD, accumulate=4).plan(epoch, all_ranks=True)
                )
                stock = torch.utils.data.DataLoader(
                    ITEMS, batch_sampler=batches, collate_fn=pad_collate
                )
                loader = accelerator.prepare(stock)
            for batch in loader:
                with accelerator.accumulate(prepared):
                    accelerator.backward(prepared(*batch))
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                history.append((accelerator.sync_gradients, schedule.get_last_lr()))
        runs.append((model.weight.tolist(), model.seen, history))
    assert runs[0] == runs[1]
    sampler = batching.SortedBatchSampler(LENGTHS, budget=200, descending=True)
    loader = Loader(accelerator, ITEMS, sampler, checkpoint=False)
    results = batching.OrderedResults(len(ITEMS))
    for (features, _), _ in loader:
        results.add(loader.indices, (features.double() @ model.weight).sum(1))
    found = results.gather()
    alone = [(torch.tensor(features).double() @ model.weight).sum() for features, _ in ITEMS]
    torch.testing.assert_close(found, alone)


def test_the_dataset_learns_the_epoch_after_a_resume_too():
    class Items(list):
        def set_epoch(self, epoch):
            self.epoch = epoch

    loader = Loader(new_accelerator(), Items(ITEMS), new_sampler())
    loader.load_state_dict(new_sampler(world_size=WORLD).state_dict() | {"epoch": 2, "consumed": 1})
    assert [{loader.dataset.epoch for _ in loader} for _ in range(2)] == [{2}, {3}]


def test_wrong_set_ups_stop():
    accelerator = new_accelerator()
    with pytest.raises(AttributeError, match="needs no skip_first_batches"):
        accelerator.skip_first_batches(Loader(accelerator, ITEMS, new_sampler()), 2)
    with pytest.raises(ValueError, match="without rank and world_size"):
        Loader(accelerator, ITEMS, new_sampler(world_size=3))
    with pytest.raises(ValueError, match="accumulate=2, but the trainer accumulates 1"):
        Loader(accelerator, ITEMS, new_sampler(using=[batching.Steps(accumulate=2)]))
    split = accelerate.DataLoaderConfiguration(split_batches=True)
    with pytest.raises(ValueError, match="split_batches"):
        Loader(new_accelerator(dataloader_config=split), ITEMS, new_sampler())


@two_processes
@pytest.mark.parametrize("ranks", [{}, {"rank": RANK, "world_size": WORLD}])
def test_a_bare_sampler_stops(ranks):
    loader = torch.utils.data.DataLoader(
        ITEMS, batch_sampler=new_sampler(**ranks), collate_fn=pad_collate
    )
    uneven = accelerate.DataLoaderConfiguration(even_batches=False)  # as older releases ask
    with pytest.raises(RuntimeError, match=r"batching\.accelerate\.Loader"):
        next(iter(new_accelerator(dataloader_config=uneven).prepare(loader)))


def test_the_steps_follow_the_accumulation_between_epochs():
    accelerator = new_accelerator()
    loader = Loader(accelerator, ITEMS, batching.StepBatchSampler(LENGTHS, 28))
    for accumulate in 2, 4, 1:
        accelerator.gradient_accumulation_steps = accumulate
        assert len(loader) == 3 * accumulate
        assert [loader.ends_step for _ in loader] == ([False] * (accumulate - 1) + [True]) * 3
