"""A step has the gradient of its items' summed loss, over the epoch's mean count in a step."""

import pytest

from batching.transformers import Trainer
from tests.adapters.model import torch
from tests.adapters.ranks.transformers.tasks import (
    arguments,
    collate,
    dataset_for,
    model_for,
    stock,
    terms_of,
    transformers,
    weights_of,
)
from tests.adapters.support import WORLD, new_sampler

cross_entropy = torch.nn.functional.cross_entropy
newest = pytest.mark.skipif(transformers.__version__ < "5", reason="it has no such switch")
STEPS = {"max_steps": 2, "gradient_accumulation_steps": 4 // WORLD, "max_grad_norm": 0}
STEPS |= {"lr_scheduler_type": "constant", "logging_steps": 1}


class Plain(torch.nn.Module):
    """A model that is not Transformers', and that the trainer divides by the accumulation."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, input_ids, attention_mask, labels):
        return self.inner(input_ids=input_ids, attention_mask=attention_mask, labels=labels)


class OwnLoss(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        return cross_entropy(model(**inputs).logits, labels)


class ScaledLoss(OwnLoss):
    loss_is_scaled_for_ga = True

    def compute_loss(self, *args, **options):
        return super().compute_loss(*args, **options) / self.current_gradient_accumulation_steps


def sum_over_count(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch


def sum_over_batch(outputs, labels, num_items_in_batch):
    return cross_entropy(outputs.logits, labels, reduction="sum") / len(labels)


@pytest.mark.parametrize(
    ("task", "wrap", "kind", "options"),
    [
        *((task, None, Trainer, {}) for task in ("ctc", "classes", "translation", "causal")),
        ("classes", Plain, Trainer, {}),
        ("causal", Plain, Trainer, {}),
        ("translation", Plain, Trainer, {"loss_mean_over": "labels"}),
        ("classes", None, OwnLoss, {}),
        pytest.param("classes", None, ScaledLoss, {}, marks=newest),
        ("classes", None, Trainer, {"compute_loss_func": sum_over_count}),
        ("classes", None, Trainer, {"compute_loss_func": sum_over_batch}),
    ],
)
def test_each_kind_of_mean_loss(folder, task, wrap, kind, options):
    data, model, reference = dataset_for(task), model_for(task), model_for(task)
    args = arguments(folder, **STEPS)
    model = wrap(model) if wrap else model
    trainer = kind(model, args, collate, data, batch_sampler=new_sampler(), **options)
    trainer.train()
    batches = list(trainer.batch_sampler.plan(0, all_ranks=True))
    counts = terms_of(task)
    optimizer = torch.optim.SGD(reference.parameters(), args.learning_rate)
    for step, logged in zip((batches[:4], batches[4:8]), trainer.state.log_history, strict=False):
        assert len(set(map(len, step))) > 1
        items = [index for batch in step for index in batch]
        loss = reference(**collate([data[index] for index in items])).loss
        (loss * counts[items].sum() / (counts.sum() / (len(batches) // 4))).backward()
        optimizer.step()
        optimizer.zero_grad()
        assert logged["loss"] == pytest.approx(loss.item(), rel=1e-4)
    torch.testing.assert_close(weights_of(model), weights_of(reference), rtol=0, atol=1e-5)


@pytest.mark.parametrize(("reduction", "mean_over"), [("sum", "auto"), ("mean", None)])
def test_a_sum_and_a_loss_that_the_user_weights_are_left_alone(folder, reduction, mean_over):
    sampler = new_sampler(accumulate=STEPS["gradient_accumulation_steps"])
    ours = {"batch_sampler": sampler, "loss_mean_over": mean_over}
    found = []
    for kind, extra in (Trainer, ours), (stock(transformers.Trainer, sampler.replace()), {}):
        model = model_for("ctc", ctc_loss_reduction=reduction)
        args = arguments(folder, learning_rate=1e-4, **STEPS)
        kind(model, args, collate, dataset_for("ctc"), **extra).train()
        found.append(weights_of(model))
    assert torch.equal(*found)
