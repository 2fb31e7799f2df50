import math

import numpy as np
import pytest

import batching
from tests.adapters.model import everyone, torch
from tests.adapters.support import LENGTHS, WORLD, Seen, example, expected
from tests.support import need

transformers, datasets = need("transformers"), need("datasets")
from batching.torch import pad_collate  # noqa: E402
from batching.transformers import Seq2SeqTrainer, Trainer  # noqa: E402

SAMPLES, BUDGET = 100 + 10 * LENGTHS, 3000
BATCHES = expected(batching.AlternatedBatchSampler(SAMPLES, budget=BUDGET))
STEPS = len(BATCHES) // 3
DATASET = datasets.Dataset.from_dict(
    {
        # The first sample tells the index.
        "input_values": [[i / 128, *np.sin(np.arange(n - 1) * i)] for i, n in enumerate(SAMPLES)],
        "labels": [[1 + index % 3] * (1 + index % 2) for index in range(len(SAMPLES))],
        "length": SAMPLES,
    }
)


def collator(items):
    batch, _ = pad_collate(items, pad_value={"labels": -100})
    assert set(batch) == {"input_values", "labels"}  # the length column is gone
    return batch


def tiny_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "conv_dim": (4,), "vocab_size": 4}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_conv_pos_embeddings": 4}
    config = transformers.Wav2Vec2Config(
        conv_stride=(10,),
        conv_kernel=(10,),
        num_conv_pos_embedding_groups=1,
        mask_time_prob=0.0,
        layerdrop=0.0,
        **sizes,
        **counts,
    )
    return transformers.Wav2Vec2ForCTC(config)


def arguments(folder, kind=transformers.TrainingArguments, **options):
    defaults = {"num_train_epochs": 3, "save_strategy": "no", "disable_tqdm": True}
    args = kind(folder, use_cpu=True, dataloader_pin_memory=False, **defaults | options)
    assert args.world_size == WORLD
    return args


def train(folder, step=None, budget=BUDGET, **options):
    model, seen = tiny_model(), Seen()
    model.register_forward_pre_hook(
        lambda _, __, inputs: seen.note(inputs["input_values"][:, 0] * 128), with_kwargs=True
    )
    names = {"model": model, "args": arguments(folder, **options), "collator": collator}
    names |= {"dataset": DATASET, "budget": budget}
    checkpoint = step and str(folder / f"checkpoint-{step}")
    trainer = example("trainers.md", "Transformers", checkpoint=checkpoint, **names)["trainer"]
    everyone(None)
    return seen, trainer


@pytest.mark.parametrize(("workers", "accumulate"), [(2, 1), (0, 3)])
def test_three_epochs_and_a_resume_in_the_middle_of_one(folder, workers, accumulate):
    options = {"dataloader_num_workers": workers, "gradient_accumulation_steps": accumulate}
    step = math.ceil(STEPS / accumulate) + 1
    seen, whole = train(folder, save_strategy="steps", save_steps=step, **options)
    assert seen == BATCHES
    seen, resumed = train(folder, step, **options)
    assert seen == BATCHES[STEPS + accumulate :]
    assert torch.equal(resumed.model.lm_head.weight, whole.model.lm_head.weight)


def test_a_resume_between_epochs_and_the_logs(folder):
    _, trainer = train(folder, save_strategy="epoch", logging_strategy="epoch")
    history = trainer.state.log_history
    plans = [trainer.batch_sampler.plan(epoch, all_ranks=True) for epoch in range(3)]
    logged = [entry["batching/padding"] for entry in history if "batching/padding" in entry]
    assert logged == pytest.approx([batching.measure(SAMPLES, plan).padding for plan in plans])
    assert sum("loss" in entry for entry in history) == 3
    seen, _ = train(folder, 2 * STEPS, restore_callback_states_from_checkpoint=True)
    assert seen == BATCHES[2 * STEPS :]


def test_a_resume_with_other_settings_stops_or_restarts_the_epoch(folder):
    train(folder, save_strategy="steps", save_steps=3, max_steps=3)
    for change in {"budget": 2000}, {"gradient_accumulation_steps": 2}:
        with pytest.raises(ValueError, match="ignore_data_skip=True"):
            train(folder, 3, **change)
    seen, trainer = train(folder, 3, budget=2000, ignore_data_skip=True, num_train_epochs=1)
    assert seen and seen == trainer.batch_sampler.plan(0)[: len(seen)]


def test_the_sequence_to_sequence_trainer_takes_a_sampler(folder):
    args = arguments(folder, transformers.Seq2SeqTrainingArguments)
    sampler = batching.AlternatedBatchSampler(SAMPLES, budget=BUDGET)
    trainer = Seq2SeqTrainer(tiny_model(), args, collator, DATASET, batch_sampler=sampler)
    loader = trainer.get_train_dataloader()
    assert [(b["input_values"][:, 0] * 128).tolist() for b in loader] == BATCHES[:STEPS]
    assert loader.worker_init_fn.func is transformers.trainer_utils.seed_worker


@pytest.mark.parametrize(
    "option", [{"auto_find_batch_size": True}, {"train_sampling_strategy": "group_by_length"}]
)
def test_options_that_the_sampler_would_override_are_refused(folder, option):
    sampler = batching.AlternatedBatchSampler(SAMPLES, budget=BUDGET)
    with pytest.raises(ValueError, match=next(iter(option))):
        Trainer(tiny_model(), arguments(folder, **option), batch_sampler=sampler)
