"""Tiny real models in float64, on a corpus whose items tell their index by their first value."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.adapters.model import torch
from tests.adapters.support import LENGTHS, WORLD, Seen
from tests.support import need

transformers, datasets = need("transformers"), need("datasets")
from batching.torch import pad_collate  # noqa: E402

VOCABULARY = 90
resumes = pytest.mark.skipif(
    torch.__version__ < "2.6", reason="Transformers loads no checkpoint with this PyTorch"
)
TOKENS = [
    [i, *np.random.RandomState(i).randint(3, 9, n - 1).tolist()] for i, n in enumerate(LENGTHS)
]
LABELS = {
    "causal": TOKENS,
    "classes": [index % 3 for index in range(len(TOKENS))],
    "translation": [tokens[1::3] for tokens in TOKENS],
    "ctc": [tokens[1::8] for tokens in TOKENS],
}


def dataset_for(task, **columns):
    name = "input_values" if task == "ctc" else "input_ids"
    return datasets.Dataset.from_dict({name: TOKENS, "labels": LABELS[task], **columns})


def terms_of(task):
    """How many terms each item adds to the task's mean loss."""
    if task in ("classes", "ctc"):
        return np.ones(len(TOKENS))
    sizes = np.array([len(labels) for labels in LABELS[task]])
    return sizes - 1 if task == "causal" else sizes


def collate(items):
    batch, lengths = pad_collate(items, pad_value={"labels": -100} if "labels" in items[0] else 0)
    name = next(iter(batch))
    assert set(batch) <= {name, "labels"}  # the trainer has removed the other columns
    batch["attention_mask"] = (torch.arange(batch[name].shape[1]) < lengths[name][:, None]).long()
    return batch | ({name: batch[name].double()} if name == "input_values" else {})


def model_for(task, dropout=0.0, **options):
    torch.manual_seed(0)
    options["vocab_size"] = VOCABULARY
    encoder = {"hidden_size": 8, "intermediate_size": 8}
    encoder |= {"num_hidden_layers": 1, "num_attention_heads": 1}
    if task == "causal":
        rates = {"resid_pdrop": dropout, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
        options |= {"n_positions": 64, "bos_token_id": 1, "eos_token_id": 2, "use_cache": False}
        config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, **rates, **options)
        return transformers.GPT2LMHeadModel(config).double()
    if task == "classes":
        rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
        config = transformers.BertConfig(num_labels=3, **encoder, **rates, **options)
        return transformers.BertForSequenceClassification(config).double()
    if task == "translation":
        options |= {"d_model": 8, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}
        config = transformers.T5Config(dropout_rate=0.0, decoder_start_token_id=0, **options)
        return transformers.T5ForConditionalGeneration(config).double()
    rates = [f"{part}_dropout" for part in ("hidden", "activation", "attention", "final")]
    options = {"ctc_loss_reduction": "mean", "feat_extract_norm": "layer"} | options
    options |= dict.fromkeys([*rates, "layerdrop", "mask_time_prob"], 0.0)
    options |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 1}
    convolution = {"conv_dim": (4,), "conv_stride": (1,), "conv_kernel": (1,)}
    config = transformers.Wav2Vec2Config(**encoder, **convolution, **options)
    return transformers.Wav2Vec2ForCTC(config).double()


def arguments(folder, **options):
    defaults = {"num_train_epochs": 3, "save_strategy": "no", "report_to": [], "optim": "sgd"}
    defaults |= {"disable_tqdm": True, "dataloader_pin_memory": False, "learning_rate": 0.1}
    defaults |= {"use_cpu": True, "seed": 0}
    args = transformers.Seq2SeqTrainingArguments(str(folder), **defaults | options)
    assert args.world_size == WORLD
    return args


def watch(model, limit=None):
    """The batches that reach ``model`` from now on."""
    seen, name = Seen(limit), model.main_input_name
    model.register_forward_pre_hook(lambda _, __, x: seen.note(x[name][:, 0]), with_kwargs=True)
    return seen


def weights_of(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


@dataclass
class Replay:
    """A stock batch sampler with all ranks' batches of a sampler, which Accelerate deals out."""

    source: object
    epoch: int = 0

    def __len__(self):
        return len(self.source) * WORLD

    def __iter__(self):
        self.epoch += 1
        return iter(self.source.plan(self.epoch - 1, all_ranks=True))


def stock(base, sampler, labels=None):
    """Someone else's trainer class, fed the batches of ``sampler``.

    Given an epoch's number of ``labels``, it divides by their mean in a step, not by each step's.
    """

    class Stock(base):
        def get_batch_samples(self, *args):
            batches, count = super().get_batch_samples(*args)
            if labels:
                rounds = len(sampler.replace(world_size=WORLD))
                count = torch.tensor(labels / -(-rounds // self.args.gradient_accumulation_steps))
            return batches, count

        def get_train_dataloader(self):
            usual = super().get_train_dataloader()
            self.accelerator.even_batches = False
            batches = Replay(sampler.replace(world_size=WORLD))
            options = {"batch_sampler": batches, "collate_fn": usual.collate_fn}
            loader = self.accelerator.prepare(torch.utils.data.DataLoader(usual.dataset, **options))
            self.accelerator.even_batches = True
            return loader

    return Stock
