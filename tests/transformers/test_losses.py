"""A hand-written loss is weighted by what it is a mean over, or refused."""

import copy

import pytest

import batching
from tests.transformers.tiny import (
    ITEMS,
    LENGTHS,
    VOCABULARY,
    Trainer,
    one_step,
    pad,
    torch,
    whole_step,
)

functional = torch.nn.functional


class Tagger(torch.nn.Module):
    """``reduce`` gets each token's loss, which is 0 for padding, and the mask of the labels."""

    def __init__(self, reduce):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(VOCABULARY, VOCABULARY)
        self.reduce = reduce

    def forward(self, input_ids, attention_mask, labels):
        losses = functional.cross_entropy(self.table(input_ids).mT, labels, reduction="none")
        return {"loss": self.reduce(losses, labels != -100)}


MEANS = {
    "masked": lambda x, mask: (x * mask).sum() / mask.sum(),
    "guarded": lambda x, mask: torch.sum(x) / (mask.float().sum() + 1e-8),
    "clamped": lambda x, mask: 0.5 * x.sum().div(mask.sum().clamp(min=1)),
    "by a number": lambda x, mask: x.sum() / mask.sum().item(),
    "by a reciprocal": lambda x, mask: x.sum() * (1 / int(mask.sum())),
    "selected": lambda x, mask: x[mask].mean(),
    "by PyTorch": lambda x, mask: functional.mse_loss(x[mask], torch.ones_like(x[mask])),
    "of items' sums": lambda x, mask: x.sum(1).mean(),
    "of items' means": lambda x, mask: (x.sum(1) / mask.sum(1)).mean(),
    "by the rows": lambda x, mask: x.sum() / len(x),
    "in a loop": lambda x, mask: torch.stack([row.sum() for row in x]).mean(),
    "of two terms": lambda x, mask: x[mask].mean() + x.square().sum() / mask.sum() / 10,
}
UNKNOWN = {
    "by a constant": lambda x, mask: x.sum() / 1000,
    "by a constant that the first batch's items equal": lambda x, mask: x.sum() / 6,
    "by another count": lambda x, mask: x.sum() / (x > 4).sum(),
    "before the sum": lambda x, mask: (x / mask.sum()).sum(),
    "by weights that add up to 1": lambda x, mask: (x * mask.sum().reciprocal()).sum(),
    "by another mean": lambda x, mask: x.mean() / mask.float().mean(),
    "over items and over labels": lambda x, mask: x.sum(1).mean() + x[mask].mean(),
}


def by_length():
    return batching.SortedBatchSampler(LENGTHS, budget=80)


def error_against_one_batch(folder, reduce, divisor=1, **options):
    model = Tagger(reduce)
    gradient, _ = whole_step(folder, model, by_length(), pad, **options)
    (model(**pad(copy.deepcopy(ITEMS)))["loss"] / divisor).backward()
    right = model.table.weight.grad.flatten()
    return (gradient - right).norm() / right.norm()


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_is_recognised(tmp_path, name):
    assert error_against_one_batch(tmp_path, MEANS[name]) < 1e-4


@pytest.mark.parametrize("reduce", [lambda x, _: x.sum(), lambda x, _: 0.5 * x.sum(1).sum()])
def test_a_sum_is_only_divided_by_the_accumulation_as_in_the_stock_trainer(tmp_path, reduce):
    assert error_against_one_batch(tmp_path, reduce, divisor=len(by_length())) < 1e-4


@pytest.mark.parametrize("name", UNKNOWN)
def test_any_other_loss_is_refused(tmp_path, name):
    sampler = by_length()
    assert len(sampler.plan()[0]) == 6
    args = one_step(tmp_path, max_steps=4, learning_rate=0.0)
    with pytest.raises(ValueError, match="loss_mean_over='items'"):
        Trainer(Tagger(UNKNOWN[name]), args, pad, ITEMS, batch_sampler=sampler).train()


def test_the_users_word_holds(tmp_path):
    reduce = UNKNOWN["before the sum"]
    assert error_against_one_batch(tmp_path, reduce, loss_mean_over="labels") < 1e-4


def test_a_training_step_that_bypasses_compute_loss_is_refused(tmp_path):
    class OwnStep(Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            loss = model(**inputs)["loss"]
            self.accelerator.backward(loss)
            return loss.detach()

    with pytest.raises(ValueError, match="does not take its loss from self.compute_loss"):
        whole_step(tmp_path, Tagger(MEANS["masked"]), by_length(), pad, kind=OwnStep)
