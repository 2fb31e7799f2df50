import pytest

from tests.adapters.model import everyone, torch, two_processes
from tests.adapters.ranks.stream.support import item_weights, new_stream, steps
from tests.adapters.ranks.transformers.tasks import (
    arguments,
    collate,
    dataset_for,
    model_for,
    resumes,
    terms_of,
    transformers,
    watch,
    weights_of,
)
from tests.adapters.support import WORLD

from batching.transformers import Trainer  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PLAIN_SGD = {"lr_scheduler_type": "constant", "max_grad_norm": 0.0}


def stream_for(task, **options):
    rows = dataset_for(task, unused=range(83)).to_list()
    return new_stream(rows, lambda row: len(next(iter(row.values()))), **options)


def train(task, args, checkpoint=None, dropout=0.0, **options):
    model = model_for(task, dropout)
    seen, stream = watch(model), stream_for(task, **options)
    trainer = Trainer(model, args, train_dataset=stream, data_collator=collate)
    trainer.train(resume_from_checkpoint=checkpoint)
    everyone(None)
    return trainer, seen


@pytest.mark.parametrize(("task", "accumulate"), [("causal", 3), ("ctc", 1)])
def test_uneven_ranks_train_on_each_item_once(folder, task, accumulate):
    wanted, rows = steps(accumulate, epochs=2), dataset_for(task).to_list()
    options = {"max_steps": len(wanted), "gradient_accumulation_steps": accumulate}
    trainer, _ = train(task, arguments(folder, **PLAIN_SGD, **options))
    model = model_for(task).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    terms, labels = terms_of(task), []
    for items, step in zip(wanted, item_weights(accumulate, epochs=2), strict=True):
        labels.append(terms[items].sum())
        # Labels go by their mean so far, and items by the loader's estimate.
        factor = len(labels) / sum(labels) if task == "causal" else step[0][0]
        loss = model(**collate([rows[index] for index in items])).loss
        (loss * terms[items].sum() * factor).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert torch.allclose(weights_of(trainer.model), weights_of(model), atol=1e-5)
    logged = [row["batching/items"] for row in trainer.state.log_history if "batching/items" in row]
    assert logged == [sum(map(len, steps(epochs=1)))] * 2 and trainer.state.epoch == 2


@resumes
def test_checkpoints_resume_exactly(folder):
    per_epoch = len(steps(2, epochs=1))
    options = {"max_steps": 2 * per_epoch + 1, "gradient_accumulation_steps": 2}
    saving = arguments(folder, save_strategy="steps", save_steps=1, **options)
    whole, seen = train("causal", saving, dropout=0.1 * (WORLD == 1))
    for step in per_epoch, 2 * per_epoch - 1, 2 * per_epoch + 1:
        checkpoint = str(folder / f"checkpoint-{step}")
        resumed, rest = train(
            "causal", arguments(folder, **options), checkpoint, 0.1 * (WORLD == 1)
        )
        assert torch.equal(weights_of(resumed.model), weights_of(whole.model))
        assert len(rest) < len(seen) and resumed.state.global_step == options["max_steps"]
    checkpoint = str(folder / f"checkpoint-{per_epoch + 1}")
    with pytest.raises(ValueError, match="seed: 0 in the state, 1 here.*ignore_data_skip=True"):
        train("causal", arguments(folder, **options), checkpoint, seed=1)
    again, _ = train(
        "causal", arguments(folder, ignore_data_skip=True, **options), checkpoint, seed=1
    )
    assert again.state.global_step == options["max_steps"]


@resumes
def test_a_stream_without_a_seed_takes_the_trainers_or_its_checkpoints(folder):
    _, wanted = train("ctc", arguments(folder, max_steps=3), seed=7)
    _, seen = train("ctc", arguments(folder, max_steps=1, save_strategy="steps", seed=7))
    _, rest = train("ctc", arguments(folder, max_steps=3, seed=8), True)
    assert seen + rest == wanted


@resumes
def test_a_checkpoint_without_the_streams_position_is_refused(folder):
    args = arguments(folder, max_steps=1, save_strategy="steps")
    transformers.Trainer(model_for("causal"), args, collate, dataset_for("causal")).train()
    everyone(None)
    with pytest.raises(ValueError, match="no position of the stream.*ignore_data_skip=True"):
        train("causal", arguments(folder, max_steps=3), True)
    _, seen = train("causal", arguments(folder, max_steps=3, ignore_data_skip=True), True)
    assert seen == train("causal", arguments(folder, max_steps=2))[1]


def test_evaluation_keeps_the_trainers_own_batches(folder):
    options = {"args": arguments(folder, max_steps=1), "data_collator": collate}
    options |= {"eval_dataset": dataset_for("causal"), "train_dataset": stream_for("causal")}
    losses = [
        kind(model_for("causal"), **options).evaluate()["eval_loss"]
        for kind in (Trainer, transformers.Trainer)
    ]
    assert losses[0] == losses[1]


@two_processes
def test_the_stock_trainer_is_refused(folder):
    options = {"train_dataset": stream_for("causal"), "data_collator": collate}
    stock = transformers.Trainer(model_for("causal"), arguments(folder, max_steps=1), **options)
    with pytest.raises(RuntimeError, match=r"loses data.*batching.transformers.Trainer"):
        stock.train()
