"""Under our Trainer, the meter counts the tensors of Transformers' collators."""

import numpy as np
import pytest

import batching
from tests.adapters.ranks.test_whisper import BANDS, FRAMES, collator
from tests.adapters.ranks.test_whisper import new_model as new_whisper
from tests.transformers.tiny import (
    ITEMS,
    LENGTHS,
    TOKENS,
    Trainer,
    new_model,
    new_tokenizer,
    one_step,
    transformers,
)


def one_epoch(folder, model, collate, items, sampler):
    """The batches, and the meter's figures for them."""
    trainer = Trainer(model, one_step(folder), collate, items, batch_sampler=sampler)
    loader = trainer.get_train_dataloader()
    return list(loader), loader.meter.result()


PADDED = batching.RandomBatchSampler(LENGTHS, batch_size=4)
PACKED = batching.PackedBatchSampler(LENGTHS, budget=128, row_length=64)
PLAIN = [{"input_ids": ids} for ids in TOKENS]


@pytest.mark.parametrize(
    ("collate", "items", "sampler"),
    [
        (
            transformers.DataCollatorWithPadding(new_tokenizer(), pad_to_multiple_of=8),
            PLAIN,
            PADDED,
        ),
        (transformers.DataCollatorForSeq2Seq(new_tokenizer(padding_side="left")), ITEMS, PADDED),
        (transformers.DataCollatorForLanguageModeling(new_tokenizer(), mlm=False), PLAIN, PADDED),
        (transformers.DataCollatorWithFlattening(), PLAIN, PADDED),
        (transformers.DataCollatorForSeq2Seq(new_tokenizer()), ITEMS, PACKED),
    ],
)
def test_collators_of_tokens(tmp_path, collate, items, sampler):
    model = new_model(use_cache=False)
    batches, found = one_epoch(tmp_path, model, collate, items, sampler.replace())
    cells = sum(batch["input_ids"].numel() for batch in batches)
    assert found.counted
    assert found.padding == pytest.approx(1 - LENGTHS.sum() / cells)


def test_whisper_pads_every_clip_to_30_seconds(tmp_path):
    seconds = LENGTHS - 0.5
    items = [{"input_features": np.zeros((BANDS, FRAMES)), "labels": ids} for ids in TOKENS]
    sampler = batching.RandomBatchSampler(seconds, batch_size=4)
    _, found = one_epoch(tmp_path, new_whisper(), collator, items, sampler)
    assert found.counted
    assert found.padding == pytest.approx(1 - seconds.mean() / 30)
