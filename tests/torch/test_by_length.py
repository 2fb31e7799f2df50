"""`run_by_length` against the plain call."""

import dataclasses
import itertools
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import need

torch = need("torch")
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from batching.collate.by_length.groups import cheapest_groups, padded_size  # noqa: E402
from batching.torch import pad_collate, run_by_length, run_rnn  # noqa: E402
from benchmarks.encoders import Conformer, Transformer, padding_of  # noqa: E402

LENGTHS = (9, 190, 4, 83, 16, 77, 1)
WIDTH = 8


class Strided(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv1d(WIDTH, WIDTH, 5, 2, 2) for _ in range(2))

    def forward(self, batch, lengths):
        for layer in self.layers:
            batch = layer(batch.masked_fill(padding_of(batch, lengths)[..., None], 0).mT).mT.tanh()
            lengths = (lengths + 1) // 2
        return batch, lengths


MODELS = {
    "Conformer": partial(Conformer, WIDTH, 2),
    "Transformer": partial(Transformer, WIDTH, 2),
    "strided": Strided,
}


def padded(lengths=LENGTHS, dtype=torch.float64, **options):
    torch.manual_seed(0)
    return pad_collate([torch.randn(n, WIDTH, dtype=dtype) for n in lengths], **options)


def real_frames(outputs, lengths):
    outputs, lengths = outputs if isinstance(outputs, tuple) else (outputs, lengths)
    return outputs[~padding_of(outputs, lengths)]


def with_gradients(values, sources):
    torch.manual_seed(1)
    loss = (values * torch.randn_like(values)).sum()
    return values, torch.autograd.grad(loss, sources, allow_unused=True)


def shapes_seen(batch, lengths, **options):
    seen = []
    run_by_length(lambda x, _: seen.append(tuple(x.shape[:2])), batch, lengths, **options)
    return seen


@pytest.mark.parametrize("checkpointed", ["no", "within", "around"])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_are_those_of_the_plain_call(name, checkpointed):
    batch, lengths = padded()
    model = MODELS[name]().double()
    sources = [batch.requires_grad_(), *model.parameters()]
    ours = {
        "no": partial(run_by_length, model),
        "within": partial(run_by_length, partial(checkpoint, model, use_reentrant=False)),
        "around": partial(checkpoint, run_by_length, model, use_reentrant=False),
    }[checkpointed]
    found = with_gradients(real_frames(ours(batch, lengths), lengths), sources)
    expected = with_gradients(real_frames(model(batch, lengths), lengths), sources)
    assert len(shapes_seen(batch, lengths)) == 3
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["BERT", "wav2vec 2.0"])
def test_a_model_of_transformers(name):
    transformers = need("transformers")
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 8, "output_hidden_states": True}
    batch, lengths = padded((30, 400, 21, 170, 36))
    if name == "BERT":
        model = transformers.BertModel(transformers.BertConfig(vocab_size=50, **sizes))
        inputs, frames = (batch[..., 0].abs() * 9).long(), lengths
    else:
        sizes |= {"conv_dim": [4], "conv_kernel": [10], "conv_stride": [5]}
        sizes |= {"feat_extract_norm": "layer", "num_conv_pos_embedding_groups": 2}
        model = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**sizes))
        inputs, frames = batch[..., 0], (lengths - 10) // 5 + 1
    model.double().eval()
    mask = (~padding_of(inputs, lengths)).long()
    found = run_by_length(lambda x, _, m: model(x, attention_mask=m), inputs, lengths, mask)
    expected = model(inputs, attention_mask=mask)
    assert type(found) is type(expected)
    assert found.hidden_states[1].shape == expected.hidden_states[1].shape
    found, expected = (
        with_gradients(real_frames(each.last_hidden_state, frames), list(model.parameters()))
        for each in (found, expected)
    )
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-9)


def test_under_autocast():
    batch, lengths = padded(dtype=torch.float32)
    model = Conformer(WIDTH, 1)
    with torch.autocast("cpu", torch.bfloat16):
        outputs = run_by_length(model, batch, lengths), model(batch, lengths)
    found, expected = (
        with_gradients(real_frames(each, lengths), [model.blocks[0].norm.weight])
        for each in outputs
    )
    torch.testing.assert_close(found, expected, rtol=0.05, atol=0.1)


def test_second_derivatives():
    batch, lengths = padded((2, 5, 1))
    square = partial(run_by_length, lambda x, _: x.square(), lengths=lengths, call_cost=0)
    assert torch.autograd.gradgradcheck(square, batch[..., :1].clone().requires_grad_())


def test_the_groups_are_the_cheapest_of_all_ways_to_cut():
    random = np.random.RandomState(0)
    for _ in range(30):
        lengths, call_cost = random.randint(1, 40, 7), random.randint(0, 60)
        cuts = (c for count in range(7) for c in itertools.combinations(range(1, 7), count))
        least = min(
            sum(len(part) * part.max() + call_cost for part in np.split(np.sort(lengths), cut))
            for cut in cuts
        )
        groups = cheapest_groups(lengths, call_cost)
        assert padded_size(groups) + call_cost * len(groups) == least
        assert sorted(np.concatenate([group.rows for group in groups])) == list(range(7))


@pytest.mark.parametrize("unit", [1, 160])
def test_like_lengths_are_one_call_in_frames_and_in_samples(unit):
    lengths = unit * torch.arange(300, 332)
    assert len(shapes_seen(torch.empty(32, 332 * unit, 0), lengths)) == 1


def test_the_options_decide_the_groups():
    batch, lengths = padded()
    assert shapes_seen(batch, lengths) == [(1, 190), (2, 83), (4, 16)]
    assert shapes_seen(batch, lengths, call_cost=5000) == [(7, 190)]
    assert shapes_seen(batch, lengths, pad_to_multiple=20) == [(1, 190), (2, 100), (4, 20)]


def test_a_batch_that_is_wider_than_its_items_keeps_its_shape():
    batch, lengths = padded((0, 150, 0, 0), pad_to_multiple=64)
    model = Strided().double()
    assert run_by_length(model, batch, lengths)[0].shape == model(batch, lengths)[0].shape


Pair = namedtuple("Pair", "values lengths")


@dataclasses.dataclass(frozen=True)
class Scores:
    values: torch.Tensor
    absent: None = None


FORMS = {
    "one value an item": lambda x, n: x.sum((1, 2)),
    "time last": lambda x, n: x.mT,
    "two axes of time": lambda x, n: x @ x.mT,
    "nested": lambda x, n: {"pair": Pair(x, n), "layers": [x, 2 * x], "none": None},
    "a list of items": lambda x, n: [row[:length] for row, length in zip(x, n, strict=True)],
    "a named result": lambda x, n: x.abs().max(1),
}


@pytest.mark.parametrize("lengths", [LENGTHS, (3, 300, 4, 299), (300, 2), (5,)])
@pytest.mark.parametrize("form", FORMS)
def test_results_are_joined(form, lengths):
    found, expected = run_by_length(FORMS[form], *padded(lengths)), FORMS[form](*padded(lengths))
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected)


def test_a_dataclass_is_joined():
    batch, lengths = padded()
    assert torch.equal(run_by_length(lambda x, _: Scores(x), batch, lengths).values, batch)


def test_each_group_gets_its_items_arguments():
    batch, lengths = padded()
    mask = padding_of(batch, lengths)
    speakers = torch.randn(batch.shape[:2])  # as wide as the batch by chance
    names = list("abcdefg")

    def module(x, n, mask, more, names, nothing):
        assert mask.shape == x.shape[:2]
        assert nothing is None
        return ~mask, more["speakers"], names, list(n)

    extras = mask, {"speakers": speakers}, names, None
    found = run_by_length(module, batch, lengths.tolist(), *extras)
    torch.testing.assert_close(found[:2], (~mask, speakers))
    assert found[2:] == (names, list(LENGTHS))


@pytest.mark.parametrize("lengths", [LENGTHS, (5, 5, 5), (3, 300, 4, 299)])
@pytest.mark.parametrize(
    "result",
    [
        lambda x, n: x.mean(),
        lambda x, n: {"scores": x, "loss": x.mean().item()},
        lambda x, n: x.transpose(0, 1),
        lambda x, n: run_rnn(
            nn.GRU(WIDTH, 3, 2, batch_first=True), x.float(), n, return_state=True
        ),
    ],
)
def test_a_result_without_one_row_an_item_is_refused(result, lengths):
    with pytest.raises(ValueError, match="return each item's loss"):
        run_by_length(result, *padded(lengths))


class Normed(nn.Module):
    def __init__(self, own):
        super().__init__()
        self.norm = None if own else nn.BatchNorm1d(WIDTH)

    def forward(self, batch, _):
        if self.norm:
            return self.norm(batch.mT)
        statistics = torch.zeros(WIDTH), torch.ones(WIDTH)
        return nn.functional.batch_norm(batch.mT, *statistics, training=self.training)


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize("hidden", [False, True])
def test_batch_normalisation_is_refused_in_training_unless_accepted(own, hidden):
    batch, lengths = padded(dtype=torch.float32)
    models = [Normed(own)]
    module = (lambda *batch: models[0](*batch)) if hidden else models[0]
    for _ in range(2):
        with pytest.raises(ValueError, match="per_group_batch_norm=True"):
            run_by_length(module, batch, lengths)
    assert len(run_by_length(module, batch, lengths, per_group_batch_norm=True)) == len(batch)
    models[0].eval()
    assert len(run_by_length(module, batch, lengths)) == len(batch)


def test_synchronised_normalisation_is_refused_even_with_the_keyword():
    holder = SimpleNamespace(model=nn.Sequential(nn.SyncBatchNorm(WIDTH)))
    with pytest.raises(ValueError, match="'0' .SyncBatchNorm. communicates"):
        run_by_length(lambda x, _: holder.model(x), *padded(), per_group_batch_norm=True)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (([1.0, 0.5],), {}, r"lengths\[1\] is 0.5.*relative"),
        (([3, -1],), {}, r"lengths\[1\] is -1"),
        (([3, 6],), {}, "there are 5 time steps"),
        (([1, 2, 3],), {}, "3 lengths for 2 items"),
        (([3, 5], torch.ones(3)), {}, r"per_item\[0\] has shape \(3,\)"),
        (([3, 5], 0.5), {}, "functools.partial"),
        (([3, 5],), {"call_cost": float("nan")}, "call_cost"),
    ],
)
def test_bad_arguments(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        run_by_length(lambda x, *_: x, torch.ones(2, 5), *arguments, **options)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_does_not_keep_the_groups():
    traced = torch.jit.trace(lambda x, n: run_by_length(lambda x, _: x.sum(1), x, n), padded())
    batch, lengths = padded(LENGTHS[::-1])
    torch.testing.assert_close(traced(batch, lengths), batch.sum(1))
