"""Under a budget, every item or label of an epoch weighs the same."""

import numpy as np
import pytest

import batching
from batching.torch import BatchedStream, pad_collate
from batching.transformers import Trainer
from tests.adapters.model import torch
from tests.adapters.ranks.transformers.tasks import arguments
from tests.adapters.support import WORLD
from tests.support import real_lengths

PLAIN = {"max_grad_norm": 0, "num_train_epochs": 1, "remove_unused_columns": False}


class MeanLength(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Parameter(torch.zeros(()))

    def forward(self, seconds):
        return {"loss": (self.mean - seconds).square().mean()}


@pytest.mark.parametrize("accumulate", [1, 4])
def test_a_model_learns_amis_mean_length(folder, accumulate):
    seconds = real_lengths("ami")
    items = [{"seconds": each} for each in seconds.tolist()]
    model = MeanLength()
    options = {
        "gradient_accumulation_steps": accumulate,
        "learning_rate": 0.01 * accumulate * WORLD,
    }
    args, collate = arguments(folder, **PLAIN, **options), torch.utils.data.default_collate
    sampler = batching.AutoBatchSampler(seconds, budget=200)
    Trainer(model, args, collate, items, batch_sampler=sampler).train()
    assert model.mean.item() == pytest.approx(seconds.mean(), rel=0.02)


class Tally(torch.nn.Module):
    """The loss is linear, so at a rate of 1 each entry adds up the weights of one item."""

    def __init__(self, items, unit):
        super().__init__()
        self.sums = torch.nn.Parameter(torch.zeros(items, dtype=torch.float64))
        self.unit = unit

    def forward(self, labels):
        terms = labels[:, 0] if self.unit == "items" else labels[labels != -100]
        return {"loss": -self.sums[terms].mean()}


def weights_in_an_epoch(folder, lengths, unit, accumulate, stream=False, bad=()):
    """Of each item or of each of its labels, times the epoch's items or labels over its steps."""

    def collate(items):
        if any(item["labels"][0] in bad for item in items):
            raise OSError("damaged")
        return pad_collate(items, pad_value={"labels": -100})[0]

    items = [{"labels": [index] * length} for index, length in enumerate(lengths)]
    options = {"gradient_accumulation_steps": accumulate, "lr_scheduler_type": "constant"}
    args = arguments(
        folder, **PLAIN, **options, learning_rate=1, max_steps=10_000 if stream else -1
    )
    given = {"batch_sampler": batching.AutoBatchSampler(lengths, budget=600, max_padding=0.3)}
    if stream:
        items, given = OneEpoch(items), {}
        items = BatchedStream(items, lambda item: len(item["labels"]), budget=600, sharded=False)
    model = Tally(len(lengths), unit)
    trainer = Trainer(model, args, collate, items, skip_bad=len(bad), **given)
    trainer.train()
    counts = np.ones(len(lengths)) if unit == "items" else lengths
    steps = trainer.state.global_step
    return model.sums.detach().numpy() / counts * counts.sum() / steps


class OneEpoch:
    def __init__(self, items):
        self.items = items

    def __call__(self, epoch):
        return [] if epoch else self.items


LENGTHS = np.random.RandomState(0).lognormal(2.5, 0.9, 1500).astype(int).clip(2, 200)


@pytest.mark.parametrize("unit", ["items", "labels"])
@pytest.mark.parametrize(("accumulate", "bad"), [(1, ()), (3, (5, 700))])
def test_all_weigh_the_same(folder, unit, accumulate, bad):
    weights = weights_in_an_epoch(folder, LENGTHS, unit, accumulate, bad=bad)
    assert not weights[list(bad)].any()
    sound = np.delete(weights, list(bad))
    assert sound.max() == pytest.approx(sound.min(), rel=1e-6)
    assert sound.mean() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("unit", ["items", "labels"])
def test_a_streams_long_and_short_items_weigh_about_the_same(folder, unit):
    weights = weights_in_an_epoch(folder, LENGTHS, unit, 1, stream=True)
    tenths = np.array_split(weights[LENGTHS.argsort(kind="stable")], 10)
    assert [tenth.mean() for tenth in tenths] == pytest.approx([1] * 10, rel=0.1)
