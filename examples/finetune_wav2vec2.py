"""Fine-tune wav2vec 2.0 on AN4 with the Transformers Trainer.

    python examples/finetune_wav2vec2.py AN4_FOLDER
    torchrun --nproc-per-node 2 examples/finetune_wav2vec2.py AN4_FOLDER

Run it again to resume, also with another --budget or number of processes. A --baseline run has a
folder of its own within --output.
"""

import argparse
import os
from typing import Any

import jiwer
import numpy as np
import transformers
from transformers.trainer_utils import get_last_checkpoint

import batching
from batching.torch import pad_collate
from batching.transformers import Trainer

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("corpus", help="AN4's folder, which holds etc and wav")
parser.add_argument("--model", default="facebook/wav2vec2-base-960h")
parser.add_argument("--output", default="exp/wav2vec2")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--budget", type=float, default=24, help="padded seconds in a batch")
parser.add_argument("--every", type=int, default=1, help="take every n-th utterance only")
parser.add_argument("--test-every", type=int, help="another n for the test set")
parser.add_argument("--baseline", choices=["stock", "group_by_length"], help="to compare with")
parser.add_argument("--batch-size", type=int, default=8, help="of the baseline")
options = parser.parse_args()

transformers.set_seed(0)
output = options.output
if options.baseline:
    output = os.path.join(output, f"{options.baseline}-{options.batch_size}")
os.makedirs(output, exist_ok=True)
processor = transformers.AutoProcessor.from_pretrained(options.model)
model = transformers.AutoModelForCTC.from_pretrained(options.model, ctc_loss_reduction="mean")
model.freeze_feature_encoder()


def load(split: str, every: int) -> list[dict[str, Any]]:
    """The split's normalised audio and its letters."""
    corpus = batching.read_corpus(options.corpus, split=split, sample_rate=16000)
    return [
        {
            "input_values": processor(audio=item["audio"], sampling_rate=16000).input_values[0],
            "labels": processor.tokenizer(item["text"]).input_ids,
        }
        for item in corpus.select(range(0, len(corpus), every))
    ]


def collate(items: list[dict[str, Any]]) -> dict[str, Any]:
    """Pad with silence, and no attention mask: this model was trained without one."""
    return pad_collate(items, pad_value={"labels": -100})[0]


def word_error_rate(found: transformers.EvalPrediction) -> dict[str, float]:
    """Score the best paths, which come in the dataset's order."""
    blank = processor.tokenizer.pad_token_id
    paths, labels = (np.where(ids < 0, blank, ids) for ids in found)
    truth = processor.batch_decode(labels, group_tokens=False)
    return {"wer": jiwer.wer(truth, processor.batch_decode(paths))}


train_set = load("train", options.every)
test_set = load("test", options.test_every or options.every)
settings = {
    "num_train_epochs": options.epochs,
    "learning_rate": 3e-5,
    "save_strategy": "epoch",
    "save_total_limit": 1,
    "per_device_train_batch_size": options.batch_size,
    "per_device_eval_batch_size": options.batch_size,
    "report_to": [],
    "seed": 0,
}
if options.baseline == "group_by_length":
    settings["train_sampling_strategy"] = "group_by_length"  # its name in recent releases
parts = {
    "model": model,
    "args": transformers.TrainingArguments(output, **settings),
    "data_collator": collate,
    "train_dataset": train_set,
    "eval_dataset": test_set,
    "processing_class": processor.feature_extractor,
    "compute_metrics": word_error_rate,
    "preprocess_logits_for_metrics": lambda logits, labels: logits.argmax(-1),
}
if options.baseline:
    trainer = transformers.Trainer(**parts)
else:
    seconds = [len(item["input_values"]) / 16000 for item in train_set]
    sampler = batching.AutoBatchSampler(seconds, budget=options.budget)
    trainer = Trainer(**parts, batch_sampler=sampler)

trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
print(f"word error rate {trainer.evaluate()['eval_wer']:.1%}")
