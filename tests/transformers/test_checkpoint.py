"""A pretrained model, whose attention is as sharp as no random one's. It is downloaded."""

import os

import pytest

import batching
from tests.transformers.tiny import error_of, singly, transformers, whole_step

NAME = "distilbert/distilgpt2"
PAIRS = [
    ("The capital of France is", " Paris."),
    ("Count to five:", " one, two, three, four, five."),
    ("Water freezes at", " zero degrees."),
    ("Yes or no?", " No."),
    ("She opened the door and", " walked into the garden."),
]


def test_packed_prompts_and_completions_train_as_each_does_alone(tmp_path):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, pad_token="<|endoftext|>")
        rates = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        model = transformers.AutoModelForCausalLM.from_pretrained(NAME, **rates)
    except OSError:
        if os.environ.get("CI"):
            raise
        pytest.skip(f"{NAME} cannot be downloaded")
    items = []
    for pair in PAIRS:
        prompt, completion = tokenizer(list(pair))["input_ids"]
        items.append(
            {"input_ids": prompt + completion, "labels": [-100] * len(prompt) + completion}
        )
    lengths = [len(item["input_ids"]) for item in items]
    sampler = batching.PackedBatchSampler(lengths, budget=36, row_length=18)
    assert len(sampler) == 2

    model.transformer.wte.requires_grad_(False)  # half of the weights, and of the time
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    found = whole_step(tmp_path, model, sampler, collator, items)
    assert error_of(found, singly(model, items)) < 1e-3
