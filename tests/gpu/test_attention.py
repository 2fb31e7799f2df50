"""Packed rows in a causal language model, against each item alone in float64 on the CPU."""

import os
from importlib.util import find_spec

import numpy as np
import pytest

import batching
from tests.gpu.support import DEVICE, LENGTHS, ON_GPU, assert_near, autocast, torch
from tests.support import need

transformers = need("transformers")
from batching.transformers import Trainer, pack_collate  # noqa: E402

ITEMS = [
    {"input_ids": np.random.RandomState(number).randint(1, 20, length).tolist()}
    for number, length in enumerate(LENGTHS)
]
FLASH = "flash_attention_2"


def new_model(attention="eager"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    # Larger weights than usual, so that a leak would stand out from half precision's rounding.
    config = transformers.LlamaConfig(
        num_hidden_layers=1, vocab_size=20, initializer_range=0.1, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.set_attn_implementation(attention)
    return model


@pytest.fixture(scope="module")
def gradients():
    """Of the mean loss over all predicted tokens."""
    model = new_model().double()
    rows = [torch.tensor([item["input_ids"]]) for item in ITEMS]
    total = sum(model(row, labels=row).loss * (row.numel() - 1) for row in rows)
    return torch.autograd.grad(total / (sum(LENGTHS) - len(LENGTHS)), list(model.parameters()))


@pytest.mark.parametrize("attention", ["eager", "sdpa", FLASH])
def test_packed_rows_give_the_items_gradients(attention, arithmetic, gradients):
    if attention == FLASH and not (ON_GPU and find_spec("flash_attn") and "16" in arithmetic):
        pytest.skip("FlashAttention needs a GPU, flash-attn and half precision")
    model = new_model(attention).to(DEVICE)
    batch = pack_collate(ITEMS, row_length=128, flash_attention=attention == FLASH)
    batch = {key: each.to(DEVICE) if torch.is_tensor(each) else each for key, each in batch.items()}
    with autocast(arithmetic):
        loss = model(**batch).loss
    assert_near(torch.autograd.grad(loss, list(model.parameters())), gradients, arithmetic)


@pytest.fixture
def _own_settings(monkeypatch):
    """A trainer leaves its precision in the environment and in Accelerate's shared state."""
    monkeypatch.setattr("os.environ", dict(os.environ))
    forget = need("accelerate.state").AcceleratorState._reset_state
    forget(reset_partial_state=True)
    yield
    forget(reset_partial_state=True)


@pytest.mark.usefixtures("_own_settings")
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_trainer_accepts_a_sound_model_and_takes_the_whole_step(precision, gradients, tmp_path):
    sampler = batching.PackedBatchSampler(LENGTHS, budget=256, row_length=128)
    options = {"optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "num_train_epochs": 1}
    options |= {"gradient_accumulation_steps": len(sampler), "bf16": precision == "bfloat16"}
    options |= {"use_cpu": not ON_GPU, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
    model = new_model("sdpa")
    arguments = transformers.TrainingArguments(tmp_path, **options)
    Trainer(model, arguments, train_dataset=ITEMS, batch_sampler=sampler).train()
    assert model.device == DEVICE
    pairs = zip(new_model().parameters(), model.parameters(), strict=True)
    assert_near([start - end.cpu() for start, end in pairs], gradients, precision)
