"""Whole-step gradients where the stock trainer's are wrong, and the stated exceptions."""

import copy

import pytest

import batching
from tests.transformers.tiny import (
    ITEMS,
    LENGTHS,
    TOKENS,
    Trainer,
    error_of,
    new_model,
    one_step,
    pad,
    singly,
    step_of,
    torch,
    transformers,
    whole_step,
)

newest = pytest.mark.skipif(transformers.__version__ < "5", reason="its counts of labels differ")


def by_length():
    return batching.SortedBatchSampler(LENGTHS, budget=80)


def stock_step(folder, model):
    """Of four batches."""
    args = one_step(folder, per_device_train_batch_size=3, gradient_accumulation_steps=4)
    return step_of(transformers.Trainer(copy.deepcopy(model), args, pad, ITEMS))


def new_bert():
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return new_model("bert", transformers.AutoModelForMaskedLM, **rates)


def without_labels(longer_than):
    masked = [item | {"labels": [-100] * len(item["labels"])} for item in ITEMS]
    return [masked[n] if size > longer_than else ITEMS[n] for n, size in enumerate(LENGTHS)]


@pytest.mark.filterwarnings("error:all labels")
def test_a_batch_without_labels_leaves_the_logged_loss_true(tmp_path):
    model, items = new_bert(), without_labels(20)
    assert min(LENGTHS[by_length().plan()[-1]]) > 20
    found = whole_step(tmp_path, model, by_length(), pad, items)
    assert error_of(found, singly(model, items, shifted=False)) < 1e-5


@pytest.mark.parametrize("model", [new_model, new_bert])
def test_a_step_without_labels_is_reported(tmp_path, model):
    with pytest.warns(UserWarning, match="all labels of step 1 are -100"):
        gradient, _ = whole_step(tmp_path, model(), by_length(), pad, without_labels(0))
    assert not gradient.any()


@newest
def test_a_router_loss_counts_once_in_a_step(tmp_path):
    options = {"num_local_experts": 4, "output_router_logits": True, "router_aux_loss_coef": 0.1}
    model = new_model("mixtral", **options)
    right = whole_step(tmp_path, model, batching.RandomBatchSampler(LENGTHS, batch_size=12), pad)
    assert stock_step(tmp_path, model)[1] > 1.1 * right[1]
    # What is left is that each batch balances its own tokens.
    for sampler in by_length(), batching.PackedBatchSampler(LENGTHS, budget=64):
        found = whole_step(tmp_path, model, sampler, pad)
        assert found[1] == pytest.approx(right[1], rel=0.01) and error_of(found, right) < 0.1
    model.router_aux_loss_coef = 0.0
    assert error_of(whole_step(tmp_path, model, by_length(), pad), singly(model)) < 1e-5


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gpt2", {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}), ("llama", {})],
)
def test_an_items_first_label_is_not_counted(tmp_path, kind, options):
    model = new_model(kind, **options)
    items = [{"input_ids": ids, "labels": ids} for ids in TOKENS]
    found = whole_step(tmp_path, model, by_length(), pad, items)
    assert error_of(found, singly(model, items)) < 1e-5


def test_t5_is_right_where_the_stock_trainer_multiplies_by_the_accumulation(tmp_path):
    options = {"d_ff": 8, "num_layers": 1, "num_decoder_layers": 1, "decoder_start_token_id": 0}
    model = new_model("t5", transformers.AutoModelForSeq2SeqLM, dropout_rate=0.0, **options)
    right = singly(model, shifted=False)
    assert error_of(whole_step(tmp_path, model, by_length(), pad), right) < 1e-5
    if transformers.__version__ >= "5":
        assert stock_step(tmp_path, model)[1] == pytest.approx(4 * right[1], rel=0.05)


def test_a_compiled_part_stays_compiled_under_checkpointing(tmp_path):
    def noting(graph, _):
        return lambda *inputs: (calls.append(1), graph(*inputs))[1]

    calls, model = [], new_model()
    right = singly(model)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.model.layers[0].mlp.compile(backend=noting, fullgraph=True)
    args = one_step(tmp_path, gradient_accumulation_steps=2)
    sampler = batching.PackedBatchSampler(LENGTHS, budget=128)
    assert error_of(step_of(Trainer(model, args, pad, ITEMS, batch_sampler=sampler)), right) < 1e-5
    assert len(calls) == 2 * (1 + 2)  # the trial and two batches, each computed twice


@pytest.mark.parametrize("uses_count", [True, False])
def test_a_compiled_loss_is_seen_through(tmp_path, uses_count):
    @torch.compile(backend="eager", fullgraph=True)
    def loss_of(logits, labels, count):
        assert torch.compiler.is_compiling()
        if uses_count:
            return torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / count
        return torch.nn.functional.cross_entropy(logits, labels)

    def compute(outputs, labels, num_items_in_batch):
        return loss_of(outputs.logits[:, :-1].mT, labels[:, 1:], num_items_in_batch)

    model, sampler = new_model(), batching.SortedBatchSampler(LENGTHS, batch_size=6)
    right, args = singly(model), one_step(tmp_path, gradient_accumulation_steps=2)
    trainer = Trainer(model, args, pad, ITEMS, batch_sampler=sampler, compute_loss_func=compute)
    assert error_of(step_of(trainer), right) < 1e-5


def test_too_little_accumulation_is_refused_by_the_trainers_name_for_it(tmp_path):
    sampler = batching.StepBatchSampler(LENGTHS, step_size=12, budget=80)
    with pytest.raises(ValueError, match=r"needs accumulate=\d.*gradient_accumulation_steps"):
        Trainer(new_model(), one_step(tmp_path), pad, ITEMS, batch_sampler=sampler).train()


def test_a_callback_gets_the_indices_of_the_batch_just_trained_on(tmp_path):
    class Noting(transformers.TrainerCallback):
        def on_substep_end(self, args, state, control, train_dataloader, **_):
            seen.append(train_dataloader.indices)

        on_step_end = on_substep_end

    seen, sampler = [], batching.RandomBatchSampler(LENGTHS, batch_size=1)
    args = one_step(tmp_path, max_steps=3, gradient_accumulation_steps=5)
    Trainer(new_model(), args, pad, ITEMS, batch_sampler=sampler, callbacks=[Noting]).train()
    assert seen == list(sampler.plan(0))
