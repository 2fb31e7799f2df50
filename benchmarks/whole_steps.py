"""Is a step of several batches, packed or padded, that of its items alone, in pretrained models?

python -m benchmarks.whole_steps HuggingFaceTB/SmolLM2-135M-Instruct google-t5/t5-small

Each item asks what a built-in function does, and its docstring answers. A causal model learns the
answer, and an encoder-decoder the question. Dropout is off. The gradient's error is relative.
"""

from __future__ import annotations

import argparse
import builtins
import copy
import inspect
import tempfile
from typing import Any

import torch
import transformers

import batching
from batching.transformers import Trainer

from .tables import print_table

ITEMS, STOCK_BATCH, BUDGET, ROW = 12, 3, 96, 48
IGNORED = -100


def load(name: str) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name)
    for option, value in config.to_dict().items():
        if "drop" in option and isinstance(value, float):
            setattr(config, option, 0.0)
    kind = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return kind.from_pretrained(name, config=config, dtype=torch.float32), tokenizer


def items_for(model: Any, tokenizer: Any) -> list[dict[str, list[int]]]:
    items = []
    for name, function in inspect.getmembers(builtins, inspect.isbuiltin)[2 : 2 + ITEMS]:
        texts = [f"What does {name} do?", " " + function.__doc__.splitlines()[0]]
        question, answer = tokenizer(texts)["input_ids"]
        if model.config.is_encoder_decoder:
            items.append({"input_ids": answer, "labels": question})
        else:
            labels = [IGNORED] * len(question) + answer
            items.append({"input_ids": question + answer, "labels": labels})
    return items


def flat(tensors: Any) -> torch.Tensor:
    return torch.cat([each.detach().flatten() for each in tensors])


def singly(model: Any, items: list[dict[str, list[int]]]) -> tuple[torch.Tensor, float]:
    """The gradient and the value of the mean loss over all labels."""
    counts = [sum(label != IGNORED for label in item["labels"]) for item in items]
    total = 0.0
    for item, count in zip(items, counts, strict=True):
        inputs = {name: torch.tensor([values]) for name, values in item.items()}
        loss = model(**inputs).loss * count / sum(counts)
        loss.backward()
        total += loss.item()
    gradient = flat(each.grad for each in model.parameters())
    model.zero_grad()
    return gradient, total


def step(model: Any, collator: Any, items: Any, sampler: Any) -> tuple[int, torch.Tensor, float]:
    """The number of batches, the gradient and the loss. Without a sampler, the stock trainer's."""
    batches = ITEMS // STOCK_BATCH if sampler is None else len(sampler)
    with tempfile.TemporaryDirectory() as folder:
        args = transformers.TrainingArguments(
            folder,
            max_steps=1,
            gradient_accumulation_steps=batches,
            per_device_train_batch_size=STOCK_BATCH,
            optim="sgd",
            learning_rate=1,
            max_grad_norm=0,
            use_cpu=True,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        given = copy.deepcopy(model), args, collator, items
        if sampler is None:
            trainer = transformers.Trainer(*given)
        else:
            trainer = Trainer(*given, batch_sampler=sampler)
        trainer.remove_callback(transformers.PrinterCallback)
        loss = trainer.train().training_loss
    return batches, flat(model.parameters()) - flat(trainer.model.parameters()), loss


def rows_for(name: str) -> Any:
    model, tokenizer = load(name)
    items = items_for(model, tokenizer)
    lengths = [len(item["input_ids"]) for item in items]
    right, right_loss = singly(model, items)
    samplers = {
        "Stock trainer": None,
        "Padded": batching.SortedBatchSampler(lengths, budget=BUDGET),
    }
    if not model.config.is_encoder_decoder:
        samplers["Packed"] = batching.PackedBatchSampler(lengths, BUDGET, ROW)
    collator = transformers.DataCollatorForSeq2Seq(tokenizer)
    for title, sampler in samplers.items():
        batches, gradient, loss = step(model, collator, items, sampler)
        error = (gradient - right).double().norm() / right.double().norm()
        yield name, title, batches, f"{error:.0e}", f"{loss:.4f}", f"{right_loss:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    rows = [row for name in parser.parse_args().models for row in rows_for(name)]
    header = ["Model", "Batches of", "Number", "Gradient's error", "Loss", "Items alone"]
    print_table("One step", header, rows)


if __name__ == "__main__":
    main()
