"""Bad items in a loop of one's own and in each trainer, against training on the sound ones."""

import json
from functools import partial

import pytest

import batching
from tests.adapters.model import Model, everyone, parallel, torch, two_processes
from tests.adapters.skip_checks import Damaged
from tests.adapters.support import ITEMS, LENGTHS, RANK, WORLD, flat, new_sampler
from tests.support import need

from batching.torch import BatchedStream, Loader, pad_collate  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
ACCUMULATE = 2
PER_STEP = ACCUMULATE * WORLD


def sampler():
    return new_sampler(budget=100, using=[batching.Steps(accumulate=ACCUMULATE)])


def steps_of(epoch):
    plan = sampler().replace(world_size=WORLD).plan(epoch, all_ranks=True)
    return [plan[start : start + PER_STEP] for start in range(0, len(plan), PER_STEP)]


# The very first batch, one item, the last rank's batch at a step's end, and a whole step.
STEPS = steps_of(0)
BAD = {*STEPS[0][0], STEPS[1][0][0], *STEPS[2][-1], *flat(STEPS[3])}
SOUND_STEPS = [sorted(set(flat(step)) - BAD) for epoch in range(2) for step in steps_of(epoch)]


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.05)


def trained_on(steps, model=None, loss=None, factors=None):
    """One process that trains on each step's items as one batch, with its mean loss scaled."""
    model = model or Model()
    optimizer = sgd(model)
    factors = factors or [len(step) * len(STEPS) / len(ITEMS) for step in steps]
    for step, factor in zip(steps, factors, strict=True):
        if step:
            mean = loss(step) if loss else model(*pad_collate([ITEMS[index] for index in step]))
            (factor * mean).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model


def own_loop(loader, model, factors=None):
    replica, optimizer, steps, step = parallel(model), sgd(model), [], []
    factor = 0
    for _ in range(2):
        for batch in loader:
            (loader.weight * replica(*batch)).backward()
            step += batch[0][1].tolist() if loader.weight else []
            factor += loader.weight / WORLD
            if loader.ends_step:
                if factors is not None:
                    factors.append(sum(everyone(factor)))
                factor = 0
                optimizer.step()
                optimizer.zero_grad()
                steps.append(flat(everyone(step)))
                step = []
    return steps


def test_a_loop_of_ones_own():
    model, loader = Model(), Loader(Damaged(BAD), sampler(), skip_bad=len(BAD), num_workers=1)
    assert list(filter(None, own_loop(loader, model))) == list(filter(None, SOUND_STEPS))
    assert torch.allclose(model.weight, trained_on(SOUND_STEPS).weight, rtol=1e-12)
    assert loader.skipped.keys() == BAD and loader.meter.result().missing == len(BAD)


def test_all_ranks_have_one_state_and_stop_together():
    loader, states = Loader(Damaged(BAD), sampler(), skip_bad=len(BAD) - 1), []
    with pytest.raises(RuntimeError, match="skip_bad"):
        for _ in loader:
            states.append(json.dumps(loader.state_dict()))
            assert loader.weight >= 0
    assert everyone(states) == [states] * WORLD and "skipped" in states[-1]


def test_inference_gets_each_sound_item_once():
    loader = Loader(Damaged(BAD), sampler(), skip_bad=len(BAD))
    results = batching.OrderedResults(len(ITEMS))
    for batch, _ in loader:
        results.add(loader.indices, batch[1].tolist())
    with pytest.raises(ValueError, match="have no result"):
        results.gather()
    assert results.missing == sorted(BAD)
    results.add(results.missing, [None] * len(BAD))
    assert results.gather() == [None if n in BAD else n for n in range(len(ITEMS))]


def decode(indices):
    return pad_collate([Damaged(BAD)[index] for index in indices])


def new_stream_loader(**options):
    stream = BatchedStream(range(len(ITEMS)), LENGTHS.__getitem__, budget=60, sharded=False)
    return Loader(stream, collate_fn=decode, accumulate=ACCUMULATE, **options)


def test_a_stream_whose_collate_function_decodes():
    model, loader = Model(), new_stream_loader(skip_bad=len(BAD), num_workers=1)
    steps = own_loop(loader, model, factors := [])
    assert flat(steps) == flat([set(range(len(ITEMS))) - BAD] * 2)
    assert torch.allclose(model.weight, trained_on(steps, factors=factors).weight, rtol=1e-12)
    last_steps = zip(steps[-3:], factors[-3:], strict=True)
    item_weights = [factor / len(step) for step, factor in last_steps if step]
    assert item_weights == pytest.approx([item_weights[0]] * len(item_weights))
    assert {error.filename for error in loader.skipped.values()} == {f"{n}.wav" for n in BAD}
    assert loader.meter.result().items == len(ITEMS) - len(BAD)


def test_a_stream_resumes_with_its_count_of_skipped_items():
    whole, resumed = (new_stream_loader(skip_bad=len(BAD)) for _ in range(2))
    seen = [(batch[0][1].tolist() * bool(whole.weight), whole.state_dict()) for batch in whole]
    middle = len(seen) // 2
    resumed.load_state_dict(json.loads(json.dumps(seen[middle][1])))
    rest = [batch[0][1].tolist() * bool(resumed.weight) for batch in resumed]
    assert rest == [batch for batch, _ in seen[middle + 1 :]]
    assert 0 < len(seen[middle][1]["skipped"]) < len(resumed.skipped) == len(BAD)
    with pytest.raises(RuntimeError, match="skip_bad=3"):
        own_loop(new_stream_loader(skip_bad=3), Model())


def test_accelerate():
    tests = need("tests.adapters.ranks.test_accelerate")
    accelerator, model = tests.new_accelerator(gradient_accumulation_steps=ACCUMULATE), Model()
    loader = tests.Loader(accelerator, Damaged(BAD), sampler(), skip_bad=len(BAD))
    replica, optimizer = accelerator.prepare(model, sgd(model))
    for _ in range(2):
        for batch in loader:
            with accelerator.accumulate(replica):
                accelerator.backward(loader.weight * replica(*batch))
                optimizer.step()
                optimizer.zero_grad()
    assert torch.allclose(model.weight, trained_on(SOUND_STEPS).weight, rtol=1e-12)


def test_lightning():
    tests = need("tests.adapters.ranks.test_lightning")

    class Module(tests.Module):
        def training_step(self, batch):
            return self.trainer.train_dataloader.weight * self.model(*batch)

        def validation_step(self, batch):
            validated.extend(batch[0][1].tolist())

        def configure_optimizers(self):
            return sgd(self)

    options = {"max_epochs": 2, "accumulate_grad_batches": ACCUMULATE, "num_sanity_val_steps": 0}
    module, validated, trainer = Module(), [], tests.lightning.Trainer(**tests.OPTIONS, **options)
    new_loader = partial(tests.Loader, trainer, Damaged(BAD), skip_bad=len(BAD))
    trainer.fit(module, new_loader(sampler()), new_loader(sampler()))
    assert torch.allclose(module.model.weight, trained_on(SOUND_STEPS).weight, rtol=1e-12)
    assert flat(everyone(validated)) == flat(SOUND_STEPS)


@pytest.mark.parametrize("task", ["causal", "classes"])
def test_transformers(folder, task):
    tasks = need("tests.adapters.ranks.transformers.tasks")
    rows, model, alone = tasks.dataset_for(task).to_list(), *map(tasks.model_for, [task] * 2)
    options = {"lr_scheduler_type": "constant", "max_grad_norm": 0.0, "learning_rate": 0.05}
    options |= {"num_train_epochs": 2, "gradient_accumulation_steps": ACCUMULATE}
    trainer = need("batching.transformers").Trainer(
        model,
        tasks.arguments(folder, logging_nan_inf_filter=False, **options),
        tasks.collate,
        train_dataset=Damaged(BAD, rows),
        batch_sampler=sampler(),
        skip_bad=len(BAD),
    )
    assert 0 < trainer.train().training_loss < 10
    terms = tasks.terms_of(task)
    mean = terms[sorted(set(range(len(rows))) - BAD)].mean()  # bad items' labels cannot be counted
    factors = [terms[step].sum() * len(STEPS) / (mean * len(rows)) for step in SOUND_STEPS]

    def loss(step):
        return alone(**tasks.collate([rows[n] for n in step])).loss

    trained_on(SOUND_STEPS, alone, loss, factors)
    assert torch.allclose(tasks.weights_of(model), tasks.weights_of(alone), atol=1e-5)
    logs = trainer.state.log_history
    assert [row["batching/skipped"] for row in logs if "batching/items" in row] == [len(BAD)] * 2


@two_processes
def test_the_side_group_waits_as_long_as_its_parent_and_works_in_inference_mode():
    from datetime import timedelta

    from batching.torch.distributed import cpu_group

    group = torch.distributed.new_group(timeout=timedelta(hours=3))
    stream = BatchedStream(ITEMS[: 1 + RANK * 9], lambda x: len(x[0]), batch_size=2, sharded=True)
    with torch.inference_mode():
        loader = Loader(stream, group=group)
        assert len([loader.weight for _ in loader]) == 5
    assert cpu_group(group)._get_backend(torch.device("cpu")).options._timeout.seconds == 3 * 3600
