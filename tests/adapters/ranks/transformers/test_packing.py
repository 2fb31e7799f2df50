"""Packed steps over all ranks. `tests/transformers/` has what needs only one process."""

import pytest

import batching
from tests.adapters.support import WORLD
from tests.transformers.tiny import (
    ITEMS,
    LENGTHS,
    Trainer,
    error_of,
    new_model,
    one_step,
    pad,
    singly,
    step_of,
    whole_step,
)


@pytest.mark.parametrize("collator", [None, pad])
def test_the_trainer_packs_by_itself(folder, collator):
    model, sampler = new_model(), batching.PackedBatchSampler(LENGTHS, budget=64, row_length=32)
    assert error_of(whole_step(folder, model, sampler, collator), singly(model)) < 1e-5


def test_the_ranks_share_their_gradients_after_an_evaluation(folder):
    model, sampler = new_model(), batching.PackedBatchSampler(LENGTHS, budget=128 // WORLD)
    right, args = singly(model), one_step(folder, gradient_accumulation_steps=2, logging_steps=1)
    trainer = Trainer(model, args, pad, ITEMS, ITEMS, batch_sampler=sampler)
    trainer.evaluate()
    assert error_of(step_of(trainer), right) < 1e-5


def test_a_model_that_lets_items_see_each_other_is_refused(folder):
    sampler = batching.PackedBatchSampler(LENGTHS, budget=64)
    with pytest.raises(ValueError, match="attends to the items before it"):
        whole_step(folder, new_model("bloom"), sampler)
