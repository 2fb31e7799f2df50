import numpy as np
import pytest

import batching
from tests.adapters.support import LENGTHS
from tests.support import need

pytestmark = pytest.mark.slow
torch, transformers = need("torch"), need("transformers")
from batching.transformers import Trainer, pack_collate  # noqa: E402

ITEMS = [
    {"input_ids": np.random.RandomState(n).randint(1, 20, size).tolist()}
    for n, size in enumerate(LENGTHS[:12])
]


def new_model(kind="llama", attention="sdpa"):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 20}
    more = {"intermediate_size": 16} if kind == "llama" else {}
    config = transformers.AutoConfig.for_model(kind, **sizes, **more)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)


def singly(model):
    """The mean loss over all predicted tokens, with each item run alone."""
    ids = [torch.tensor([item["input_ids"]]) for item in ITEMS]
    losses = [model(each, labels=each).loss * (each.numel() - 1) for each in ids]
    return sum(losses) / sum(each.numel() - 1 for each in ids)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("options", [{}, {"row_length": 64, "rows": 9, "gap": 1}])
def test_loss_and_gradient_are_those_of_the_items_alone(attention, options):
    model = new_model(attention=attention)
    losses = singly(model), model(**pack_collate(ITEMS, **options)).loss
    alone, packed = (torch.autograd.grad(loss, list(model.parameters())) for loss in losses)
    torch.testing.assert_close([losses[0], *alone], [losses[1], *packed], atol=1e-6, rtol=1e-4)


def trainer_of(model, folder, sampler, accumulate=1):
    arguments = transformers.TrainingArguments(
        folder,
        use_cpu=True,
        num_train_epochs=1,
        optim="sgd",
        learning_rate=1,
        max_grad_norm=0,
        gradient_accumulation_steps=accumulate,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    return Trainer(model, arguments, train_dataset=ITEMS, batch_sampler=sampler)


def test_the_trainer_packs_by_itself(folder):
    model, expected = new_model(), new_model()
    singly(expected).backward()
    sampler = batching.PackedBatchSampler(LENGTHS[:12], budget=128, row_length=64)
    trainer_of(model, folder, sampler, accumulate=len(sampler)).train()
    for trained, start in zip(model.parameters(), expected.parameters(), strict=True):
        torch.testing.assert_close(trained, start - start.grad, atol=1e-5, rtol=1e-4)


def test_a_model_that_lets_items_see_each_other_is_refused(folder):
    sampler = batching.PackedBatchSampler(LENGTHS[:12], budget=64)
    with pytest.raises(ValueError, match="attends to the items before it"):
        trainer_of(new_model("bloom", "eager"), folder, sampler).train()
