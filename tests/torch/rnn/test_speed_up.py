"""`speed_up_rnns` leaves a model as it was, but for its speed."""

import copy
import io
import pickle

import pytest

from tests.torch.rnn.support import (
    FEATURES,
    KINDS,
    LENGTHS,
    as_padded,
    assert_agree,
    by_pytorch,
    layer,
    padded,
    random_state,
    results_and_gradients,
    sequences,
    torch,
)

nn = torch.nn
from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch.nn.utils.rnn import (  # noqa: E402
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
)

from batching.torch import speed_up_rnns  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")


class Packing(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = layer().float()

    def forward(self, batch, lengths):
        packed = pack_padded_sequence(batch, lengths, batch_first=True, enforce_sorted=False)
        outputs, _ = self.rnn(packed)
        return pad_packed_sequence(outputs, batch_first=True)[0]


@pytest.fixture
def batch():
    values, lengths = padded(LENGTHS)
    return values.float(), lengths


def assert_like_stock(change, items, hx=None):
    """Two layers from ``change``, of which the second is sped up, give the same."""
    results = []
    for wrap in (lambda rnn: rnn), speed_up_rnns:
        torch.manual_seed(0)
        results.append(results_and_gradients(by_pytorch, change(wrap), items, hx))
    torch.testing.assert_close(results[1], results[0], rtol=0, atol=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("has_state", [False, True])
@pytest.mark.parametrize("way", ["kernel", "scan", "segments"])
def test_results_gradients_and_dropout_are_the_stock_ones(kind, has_state, way, prefer, path):
    prefer(way)
    hx = random_state(layer(KINDS[kind]), len(LENGTHS)) if has_state else None
    assert_like_stock(lambda wrap: wrap(layer(KINDS[kind], dropout=0.3)), sequences(), hx)
    assert ("scan" if way == "segments" and kind != "LSTM" else way) in path()


def pruned(rnn):
    return prune.l1_unstructured(rnn, "weight_hh_l1", 0.5)


def normalised(rnn):
    return parametrizations.weight_norm(rnn, "weight_hh_l0")


def with_hooks(rnn):
    def halve(packed):
        return packed._replace(data=packed.data / 2)

    rnn.register_forward_pre_hook(lambda _, given: (halve(given[0]), *given[1:]))
    rnn.register_forward_hook(lambda _, given, found: (halve(found[0]), found[1]))
    return rnn


@pytest.mark.parametrize("change", [pruned, normalised, with_hooks])
def test_hooks_and_parametrizations_work_before_and_after(change, path):
    assert_like_stock(lambda wrap: wrap(change(layer())), sequences())
    assert_like_stock(lambda wrap: change(wrap(layer())), sequences())
    assert "scan" in path()


def test_the_model_looks_as_before_and_takes_a_second_call():
    model = Packing()
    before = repr(model), list(model.state_dict()), [id(each) for each in model.parameters()]
    assert speed_up_rnns(speed_up_rnns(model)) is model
    assert (repr(model), list(model.state_dict()), list(map(id, model.parameters()))) == before
    assert type(model.rnn) is nn.LSTM


def test_a_plain_tensor_gets_the_stock_call(batch, caplog, path):
    rnn = layer().float()
    expected = rnn(batch[0])
    torch.testing.assert_close(speed_up_rnns(rnn)(input=batch[0]), expected, rtol=0, atol=0)
    assert caplog.messages == []


def test_run_rnn_takes_a_sped_up_layer_for_a_plain_one(path):
    rnn = speed_up_rnns(layer())
    assert_agree(rnn)
    as_padded(rnn, sequences())
    assert "fast path" in path()


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def replicated(model):
    """What ``DataParallel`` does for each device."""
    replica = model._replicate_for_data_parallel()
    replica.rnn = model.rnn._replicate_for_data_parallel()
    for name, weight in model.rnn.named_parameters():
        setattr(replica.rnn, name, weight.clone())
    return replica


@pytest.mark.parametrize("duplicate", [copy.deepcopy, saved_and_loaded, replicated])
def test_a_copy_uses_its_own_weights(duplicate, batch, path):
    model = Packing()
    expected = model(*batch)
    other = duplicate(speed_up_rnns(model))
    nn.init.zeros_(model.rnn.weight_ih_l0)
    torch.testing.assert_close(other(*batch), expected)
    if duplicate is not replicated:
        assert "fast path" in path()


@pytest.mark.parametrize("name", ["forward", "replica", "scriptable"])
def test_the_names_in_users_pickles_stay(name):
    stored = f"cbatching.torch.rnn.speed_up\n{name}\n".encode()
    assert stored in pickle.dumps(speed_up_rnns(nn.GRU(1, 1)), protocol=2)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        lambda model, batch: torch.jit.script(model),
        lambda model, batch: torch.jit.trace(model, batch, check_trace=False),
        lambda model, batch: torch.ao.quantization.quantize_dynamic(model, {nn.LSTM}),
        pytest.param(
            lambda model, _: torch.compile(model, backend="eager"), marks=pytest.mark.slow
        ),
    ],
    ids=["script", "trace", "quantise", "compile"],
)
def test_the_model_is_converted_as_before(convert, batch):
    model = Packing()
    expected = convert(copy.deepcopy(model), batch)(*batch)
    torch.testing.assert_close(convert(speed_up_rnns(model), batch)(*batch), expected)


def test_functional_call_uses_the_given_weights(batch):
    model = Packing()
    weights = dict(Packing().named_parameters())
    expected = torch.func.functional_call(model, weights, batch)
    found = torch.func.functional_call(speed_up_rnns(model), weights, batch)
    torch.testing.assert_close(found, expected)


def test_a_bad_call_raises_what_it_did():
    packed = pack_sequence([torch.ones(40, FEATURES + 1)])
    with pytest.raises(RuntimeError, match="must be equal to input_size"):
        speed_up_rnns(layer(nn.GRU).float())(packed)


class OwnForward(nn.GRU):
    def forward(self, inputs):
        return super().forward(inputs)


@pytest.mark.filterwarnings("ignore")
def test_it_says_what_it_left_alone_and_why(caplog):
    (quantised,) = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.GRU(1, 1)), {nn.GRU})
    layers = {
        "plain": nn.LSTM(1, 1),
        "elman": nn.RNN(1, 1),
        "cell": nn.LSTMCell(1, 1),
        "own": OwnForward(1, 1),
        "scripted": torch.jit.script(nn.GRU(1, 1)),
        "quantised": quantised,
    }
    speed_up_rnns(nn.ModuleDict(layers))
    reasons = "RNN is not", "each time step", "forward of its own", "is scripted", "quantized"
    for name, reason, message in zip(list(layers)[1:], reasons, caplog.messages, strict=True):
        assert f"left {name} alone" in message
        assert reason in message


def test_a_model_without_recurrent_layers_is_reported(caplog):
    speed_up_rnns(nn.Linear(1, 1))
    assert caplog.messages == ["speed_up_rnns found no LSTM or GRU in this Linear"]
    with pytest.raises(TypeError, match="got dict"):
        speed_up_rnns({})
