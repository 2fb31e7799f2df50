"""`check_model` on models whose faults are known."""

import copy
import dataclasses
import random
import re
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

from tests.support import need

torch = need("torch")
from torch import nn  # noqa: E402

from batching.torch import (  # noqa: E402
    check_model,
    pack_collate,
    pad_collate,
    run_by_length,
    run_rnn,
    unpack,
)

LENGTHS = (9, 40, 4, 23, 16)
ITEMS = [torch.from_numpy(np.random.RandomState(n).randn(n, 8).astype("float32")) for n in LENGTHS]
MATES, PADDING = "depends on its batch-mates", "depends on its padding"


def real(batch, lengths):
    return (torch.arange(batch.shape[1]) < lengths[:, None])[:, :, None]


class Layers(nn.Module):
    """Some layers, and a function that says how they are used."""

    def __init__(self, use):
        super().__init__()
        torch.manual_seed(0)
        self.use = use
        self.lstm = nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True, dropout=0.3)
        self.conv = nn.Conv1d(8, 8, 5, padding=2)
        self.norm = nn.BatchNorm1d(8)
        self.attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, batch, lengths):
        return self.use(self, batch.to(self.conv.weight.dtype), lengths)

    def convolve(self, values):
        return self.conv(values.mT).mT


def masked_logits(model, batch, lengths, leak=0):
    scores = model.convolve(batch) + leak * batch.mean(1, keepdim=True)
    return scores.masked_fill(torch.arange(8) > 5, -1e9)


@dataclasses.dataclass(slots=True)
class Hypothesis:
    score: float
    words: list


def each_item(outputs, lengths):
    return [row[:length] for row, length in zip(outputs, lengths, strict=True)]


def tokens(outputs, lengths):
    return [row.argmax(1).unique_consecutive().tolist() for row in each_item(outputs, lengths)]


def hypotheses(outputs, lengths):
    return [Hypothesis(row.sum().item(), ["a"]) for row in each_item(outputs, lengths)]


def distribution(outputs, lengths):
    return torch.distributions.Categorical(logits=outputs), lengths


SOUND = {
    "tokens": lambda m, x, n: tokens(x, n),
    "objects": lambda m, x, n: hypotheses(m.convolve(x), n),
    "a distribution": lambda m, x, n: distribution(m.convolve(x), n),
    "an additive mask": lambda m, x, n: m.convolve(x) - 1e4 * (torch.arange(8) > 1).to(x),
    "run_rnn": lambda m, x, n: run_rnn(m.lstm, x, n, return_state=True),
    "one convolution": lambda m, x, n: m.convolve(x),
    "masked convolutions": lambda m, x, n: m.convolve(m.convolve(x) * real(x, n)),
    "masked attention": lambda m, x, n: m.attention(x, src_key_padding_mask=~real(x, n)[..., 0]),
    "time first": lambda m, x, n: run_rnn(m.lstm, x, n).transpose(0, 1),
    "time last, with a loss": lambda m, x, n: {"x": m.conv(x.mT), "n": n, "loss": x.mean()},
    "squeezed": lambda m, x, n: (x.sum((1, 2)) / n).squeeze(),
    "a list": lambda m, x, n: [row[:length] for row, length in zip(x, n, strict=True)],
    "texts": lambda m, x, n: [f"{row[0, 0]:.1f}" for row in x],
    "dropout that is always on": lambda m, x, n: nn.functional.dropout(m.convolve(x)),
    "masked logits": masked_logits,
}
FAULTY = {
    "tokens": (PADDING, lambda m, x, n: tokens(x - 3 * x.mean(1, keepdim=True), n)),
    "tokens from the padding": (PADDING, lambda m, x, n: tokens(x + torch.arange(8), n + 1)),
    "objects": (PADDING, lambda m, x, n: hypotheses(m.lstm(x)[0], n)),
    "a distribution": (PADDING, lambda m, x, n: distribution(m.lstm(x)[0], n)),
    "an additive mask": (PADDING, lambda m, x, n: m.lstm(x)[0] - 1e4 * (torch.arange(16) > 1)),
    "flipped": (PADDING, lambda m, x, n: x.flip(1)),
    "a padded BLSTM": (PADDING, lambda m, x, n: m.lstm(x)[0]),
    "its final state": (PADDING, lambda m, x, n: m.lstm(x)[1][0]),
    "two convolutions": (PADDING, lambda m, x, n: m.convolve(m.convolve(x))),
    "attention": (PADDING, lambda m, x, n: m.attention(x)),
    "a mean over time": (PADDING, lambda m, x, n: {"fine": x, "mean": x.mean(1)}),
    "a faint leak": (PADDING, partial(masked_logits, leak=0.003)),
    "texts": (PADDING, lambda m, x, n: [f"{row.mean():.4f}" for row in x]),
    "NaN from the padding": (PADDING, lambda m, x, n: (x / x).sum(1) / n[:, None]),
    "batch normalisation": (MATES, lambda m, x, n: m.norm(x.mT)),
    "the batch's peak": (MATES, lambda m, x, n: x / x.abs().max() * real(x, n)),
    "confused axes": (MATES, lambda m, x, n: m.lstm(x.transpose(0, 1))[0].transpose(0, 1)),
    "the batch's size": (MATES, lambda m, x, n: x / len(x)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", SOUND)
def test_dropout_and_rounding_raise_no_alarm(name, dtype):
    assert check_model(Layers(SOUND[name]).to(dtype), ITEMS) is None


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_found_and_named(name):
    cause, use = FAULTY[name]
    with pytest.raises(ValueError, match=cause):
        check_model(Layers(use), ITEMS)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("tokens", [False, True])
def test_a_faint_leak_from_batch_mates_is_found_in_every_precision(dtype, tokens):
    table = nn.Embedding(50, 8).to(dtype)
    items = [torch.arange(n) for n in LENGTHS] if tokens else ITEMS

    def forward(batch, _, leak):
        values = table(batch) if tokens else batch.to(dtype)
        return values + leak * values.roll(1, 0)

    check_model(partial(forward, leak=0), items)
    with pytest.raises(ValueError, match=MATES):
        check_model(partial(forward, leak=0.002), items)
    assert table.weight.requires_grad and table.weight.grad is None


def test_a_function_without_gradients_is_checked_by_its_values():
    check_model(lambda batch, _: batch.numpy() * 2, ITEMS)
    with pytest.raises(ValueError, match=MATES):
        check_model(lambda batch, _: batch.numpy() / batch.numpy().max(), ITEMS)


def test_the_error_names_the_output_the_item_and_the_amount():
    with pytest.raises(ValueError, match=r"output\['mean'\] of item 2 changes by") as caught:
        check_model(Layers(FAULTY["a mean over time"][1]), ITEMS)
    amount = float(re.search(r"by (\S+) ", str(caught.value))[1])
    assert amount == pytest.approx(ITEMS[2].mean(0).abs().max().item() * (1 - 4 / 40), rel=0.01)


def test_batch_normalisation_is_sound_in_evaluation():
    model = Layers(FAULTY["batch normalisation"][1])
    with pytest.raises(ValueError, match=r"call eval\(\)"):
        check_model(model, ITEMS)
    check_model(model.eval(), ITEMS)


@pytest.mark.parametrize(("name", "sound"), [("masked attention", True), ("attention", False)])
def test_autocast_with_an_output_in_float32(name, sound):
    model = Layers(SOUND[name] if sound else FAULTY[name][1])

    def mixed(*batch):
        with torch.autocast("cpu", torch.bfloat16):
            return model(*batch).float()

    if sound:
        check_model(mixed, ITEMS)
    else:
        with pytest.raises(ValueError, match=PADDING):
            check_model(mixed, ITEMS)


def test_autocast_within_a_layer_that_returns_float32():
    torch.manual_seed(0)
    gru = torch.nn.GRU(16, 16, 2, batch_first=True)

    def mixed(batch, _):
        with torch.autocast("cpu", torch.bfloat16):
            return gru(batch)[0]

    check_model(mixed, [torch.randn(length, 16) for length in (31, 12, 50, 7, 44, 23)])


def random_states():
    return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("given_as", ["module", "method", "function", "hidden"])
def test_mode_buffers_and_random_state_stay(given_as, fails):
    def use(model, batch, lengths):
        model.norm(batch.mT), random.random(), np.random.rand()
        if fails and len(batch) == 1:
            raise KeyError("the model's own")
        return run_rnn(model.lstm, batch, lengths)

    model = Layers(use)
    model.conv.eval()
    models = [model]
    forward = {
        "module": model,
        "method": model.forward,
        "function": lambda *batch: model.forward(*batch),
        "hidden": lambda *batch: models[0](*batch),
    }[given_as]
    modes, states = [each.training for each in model.modules()], random_states()
    values, buffer = copy.deepcopy(model.state_dict()), model.norm.running_mean
    if fails:
        with pytest.raises(KeyError, match="the model's own"):
            check_model(forward, ITEMS)
    else:
        check_model(forward, ITEMS)
    assert [each.training for each in model.modules()] == modes and random_states() == states
    torch.testing.assert_close(model.state_dict(), values, rtol=0, atol=0)
    assert model.norm.running_mean is buffer and model.conv.weight.grad is None


def test_a_large_dependence_is_found_despite_other_randomness():
    with pytest.raises(ValueError, match=PADDING):
        check_model(lambda x, _: x.mean(1) + 0.001 * torch.randn(len(x), 8), ITEMS)


def test_padding_on_the_left_and_to_a_multiple():
    left = partial(pad_collate, pad_side="left")
    check_model(Layers(SOUND["one convolution"]), ITEMS, left)
    with pytest.raises(ValueError, match=PADDING):
        check_model(Layers(SOUND["run_rnn"]), ITEMS, left)
    check_model(Layers(SOUND["run_rnn"]), ITEMS, partial(pad_collate, pad_to_multiple=8))


def pooled(model, rows, packing):
    return torch.stack([each.mean(0) for each in unpack(model.convolve(rows), packing)])


@pytest.mark.parametrize("layout", [{"rows": "auto"}, {}, {"row_length": 50, "rows": 4}])
@pytest.mark.parametrize("use", [lambda m, x, p: run_rnn(m.lstm, m.convolve(x), p), pooled])
def test_a_convolution_that_is_wider_than_the_gap(layout, use):
    check_model(Layers(use), ITEMS, partial(pack_collate, gap=2, **layout))
    with pytest.raises(ValueError, match=f"{MATES}.*across the gap"):
        check_model(Layers(use), ITEMS, partial(pack_collate, gap=1, **layout))


@pytest.mark.slow
@pytest.mark.parametrize("masked", [True, False])
def test_a_model_and_collator_of_transformers(masked):
    transformers = need("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
    config = transformers.BertConfig(intermediate_size=8, initializer_range=0.5, **sizes)
    items = [{"input_ids": list(range(n, 2 * n))} for n in (3, 11, 6)]

    def collate(items):
        ids = pad_collate(items)[0]["input_ids"]
        mask = ids > 0 if masked else torch.ones_like(ids)
        return transformers.BatchEncoding({"input_ids": ids, "attention_mask": mask})

    if masked:
        check_model(transformers.BertModel(config), items, collate)
    else:
        with pytest.raises(ValueError, match=PADDING):
            check_model(transformers.BertModel(config), items, collate)


@pytest.mark.parametrize(
    ("forward", "items", "cause"),
    [
        (lambda x, _: x, ITEMS[:1], "two or more items"),
        (lambda x, _: x.mean(1), [ITEMS[0], -ITEMS[0]], "all of one length"),
        (lambda x, _: x.mean(), ITEMS, "nothing that has an entry for each item"),
        (lambda x, _: x.flatten(0, 1), ITEMS, "no axis of it counts the items"),
        (lambda x, _: x * np.nan, ITEMS, "NaN for every item"),
        (lambda x, _: x + 0.01 * torch.randn_like(x), ITEMS, "random even without dropout"),
        (lambda x, n: (x.mean(), n), ITEMS, "do not change with the items"),
        (lambda x, _: x.mean(1) + 1e5, ITEMS, "no more than rounding"),
        (lambda x, _: 0 * x, ITEMS, "do not change with the items"),
        (lambda x, _: (x, iter(x)), ITEMS, r"output\[1\] .* cannot be looked into"),
        (lambda x, _: [row.mean for row in x], ITEMS, "cannot be looked into"),
        (lambda x, _: (x + 1e-6 * x.roll(1, 0)).detach(), ITEMS, "no gradient that could tell"),
    ],
)
def test_a_check_that_could_not_fail_is_refused(forward, items, cause):
    with pytest.raises(ValueError, match=f"^could not check.*{cause}"):
        check_model(forward, items)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_collator_whose_width_never_varies(side):
    def collate(items):
        batch, _ = pad_collate(items, pad_to_multiple=64, pad_side=side)
        return batch, batch.ne(0).any(2, keepdim=True)

    check_model(Layers(lambda m, x, mask: m.convolve(m.convolve(x) * mask)), ITEMS, collate)
    with pytest.raises(ValueError, match=PADDING):
        check_model(Layers(FAULTY["two convolutions"][1]), ITEMS, collate)
    needs_the_width = Layers(lambda m, x, _: m.lstm(x + torch.ones(64, 1))[0])
    with pytest.raises(ValueError, match="could not check.*fixed width"):
        check_model(needs_the_width, ITEMS, collate)


@pytest.mark.parametrize("items", [ITEMS, [torch.ones(length, 8) for length in LENGTHS]])
def test_a_collator_that_sorts(items):
    def collate(items):
        return pad_collate(sorted(items, key=len, reverse=True))

    check_model(Layers(SOUND["run_rnn"]), items, collate)
    with pytest.raises(ValueError, match=f"{PADDING}: output.'mean'. of item 2"):
        check_model(Layers(FAULTY["a mean over time"][1]), items, collate)


def test_a_collator_that_changes_the_items_is_named():
    def collate(items):
        batch, lengths = pad_collate(items)
        return batch / batch.max(), lengths

    with pytest.raises(ValueError, match="The collate function gives an item other values"):
        check_model(lambda batch, _: batch, ITEMS, collate)


class InTraining(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values) if self.training else values


class Noise(InTraining):
    pass


@pytest.mark.parametrize("randomness", [nn.Dropout(0.1), Noise(lambda x: x + torch.rand_like(x))])
@pytest.mark.parametrize(("axis", "cause"), [(0, MATES), (1, PADDING), (2, None)])
def test_randomness_does_not_hide_what_other_layers_do_in_training(randomness, axis, cause):
    layers = nn.Sequential(randomness, InTraining(lambda x: x - x.mean(axis, keepdim=True)))
    with pytest.raises(ValueError, match=cause) if cause else nullcontext():
        check_model(lambda batch, _: layers(batch), ITEMS)


def test_a_random_layer_that_mixes_the_items_itself():
    mixup = InTraining(lambda x: x.lerp(x.roll(1, 0), torch.rand(())))
    with pytest.raises(ValueError, match=MATES):
        check_model(lambda batch, _: mixup(batch), ITEMS)


def test_gradients_are_followed_without_cudnn():
    with_cudnn = []

    def forward(batch, _):
        if batch.requires_grad:
            with_cudnn.append(torch.backends.cudnn.enabled)
        return batch

    check_model(forward, ITEMS)
    assert set(with_cudnn) == {False}
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("round_down", [False, True])
@pytest.mark.parametrize("pools", [False, True])
def test_rows_that_do_not_give_the_stock_layers_frames(pools, round_down):
    layer = nn.AvgPool1d(2) if pools else nn.Conv1d(8, 8, 3, 2, 1)
    options = {"rows": "auto", "gap": 2, "pad_to_multiple": 2, "round_down": round_down}
    is_right = pools == round_down
    with nullcontext() if is_right else pytest.raises(ValueError, match="in shape.*round_down"):
        check_model(lambda x, p: unpack(layer(x.mT).mT, p), ITEMS, partial(pack_collate, **options))


def test_a_call_by_length_is_compared_with_the_plain_call():
    check_model(partial(run_by_length, Layers(SOUND["masked attention"]).eval()), ITEMS)
    for call_cost in 0, None:  # each item by itself, and all in one call
        with pytest.raises(ValueError, match=f"{PADDING}.*run_by_length does not give"):
            faulty = Layers(FAULTY["attention"][1]).eval()
            check_model(partial(run_by_length, faulty, call_cost=call_cost), ITEMS)
    sound = partial(run_by_length, Layers(SOUND["one convolution"]).eval())
    with pytest.raises(ValueError, match="^run_by_length does not give.*on the right"):
        check_model(sound, ITEMS, partial(pad_collate, pad_side="left"))
    with pytest.raises(ValueError, match="true for padding"):
        check_model(partial(run_by_length, lambda x, n: (x, ~real(x, n))), ITEMS)


@pytest.mark.slow
def test_a_cache_of_transformers_is_looked_into():
    transformers = need("transformers")
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=50)
    model = transformers.GPT2Model(config)
    check_model(lambda ids, _: model(ids, use_cache=True), [torch.arange(n) for n in LENGTHS])
