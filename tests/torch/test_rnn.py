"""`run_rnn` against PyTorch's own ``PackedSequence``, and against each item alone."""

import copy
import logging
import warnings
from functools import partial
from itertools import product

import numpy as np
import pytest

from tests.support import need

torch = need("torch")
from torch import nn  # noqa: E402
from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch.nn.utils.rnn import (  # noqa: E402
    PackedSequence,
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
    pad_sequence,
    unpack_sequence,
)

from batching.torch import pack_collate, run_rnn, unpack  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")
FEATURES = 3
# Long enough for every kind of layer to run in rows, with items that share a row.
LENGTHS = [7, 33, 1, 12, 5, 12, 3]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
gated = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


@pytest.fixture
def path(caplog):
    """Tells the path of the latest call, as a user would find it out."""
    caplog.set_level(logging.DEBUG, "batching.rnn")
    torch.manual_seed(0)
    return lambda: [each for each in caplog.messages if each.startswith("run_rnn")][-1]


def layer(kind=nn.LSTM, **options):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True, **options}
    return kind(FEATURES, 4, **options).double()


def sequences(lengths=LENGTHS, **options):
    options = {"dtype": torch.float64, "requires_grad": True, **options}
    return [torch.randn(int(length), FEATURES, **options) for length in lengths]


def parts_of(state):
    return [state] if isinstance(state, torch.Tensor) else list(state)


def by_pytorch(rnn, items):
    packed, state = rnn(pack_sequence(items, enforce_sorted=False))
    return unpack_sequence(packed), state


def alone(rnn, items):
    results = [rnn(item.unsqueeze(0 if rnn.batch_first else 1)) for item in items]
    states = zip(*(parts_of(state) for _, state in results), strict=True)
    return [each.flatten(0, 1) for each, _ in results], [torch.cat(each, 1) for each in states]


def as_padded(rnn, items):
    lengths = [len(item) for item in items]
    batch = pad_sequence(items, batch_first=True, padding_value=float("nan"))
    batch = nn.functional.pad(batch, (0, 0, 0, 2), value=float("nan"))
    batch_first = getattr(rnn, "module", rnn).batch_first
    outputs, state = run_rnn(
        rnn, batch if batch_first else batch.transpose(0, 1), lengths, return_state=True
    )
    outputs = outputs if batch_first else outputs.transpose(0, 1)
    assert outputs.shape[:2] == batch.shape[:2] and not outputs[batch[:, :, 0].isnan()].any()
    return [row[:length] for row, length in zip(outputs, lengths, strict=True)], state


def as_packed_sequence(rnn, items):
    outputs, state = run_rnn(rnn, pack_sequence(items, enforce_sorted=False), return_state=True)
    return unpack_sequence(outputs), state


def as_rows(rnn, items, **options):
    rows, packing = pack_collate(items, pad_value=float("nan"), **options)
    outputs, state = run_rnn(rnn, rows, packing, return_state=True)
    assert outputs.shape[:2] == rows.shape[:2] and not outputs[packing["segment_ids"] == 0].any()
    return unpack(outputs, packing), state


LAYOUTS = {
    "padded": as_padded,
    "PackedSequence": as_packed_sequence,
    "dealt rows": partial(as_rows, rows="auto", gap=1),
    "one row without gaps": as_rows,
    "fixed rows": partial(as_rows, row_length=50, gap=3, pad_to_multiple=2),
}


def results_and_gradients(run, rnn, items):
    outputs, state = run(rnn, items)
    results = [*outputs, *parts_of(state)]
    if not torch.is_grad_enabled():
        return results
    factors = (torch.arange(each.numel()).cos().view(each.shape).to(each) for each in results)
    loss = sum((each * factor).sum() for each, factor in zip(results, factors, strict=True))
    return [*results, *torch.autograd.grad(loss, [*items, *rnn.parameters()])]


def assert_agree(rnn, run=as_padded, truth=by_pytorch, items=None, tolerance=1e-10):
    items = items or sequences()
    found, expected = (results_and_gradients(each, rnn, items) for each in (run, truth))
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


KINDS = {"LSTM": nn.LSTM, "projected LSTM": partial(nn.LSTM, proj_size=2), "GRU": nn.GRU}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_outputs_states_and_gradients_are_those_of_a_packed_sequence(kind, layout, device, path):
    random = np.random.RandomState(list(LAYOUTS).index(layout))
    for layers, both_ways, bias in product((1, 2), (False, True), (False, True)):
        options = {"bias": bias, "bidirectional": both_ways, "batch_first": bool(random.randint(2))}
        rnn = layer(KINDS[kind], num_layers=layers, **options).to(device)
        lengths = random.permutation([33, *random.randint(1, 20, random.randint(1, 7))])
        assert_agree(rnn, LAYOUTS[layout], items=sequences(lengths, device=device))
        assert "fast path, in" in path()

        # Short items, like ones, and inference may take other ways.
        for lengths in random.randint(1, 5, 6), [4, 4], [2]:
            assert_agree(rnn, LAYOUTS[layout], items=sequences(lengths, device=device))
            assert "fast path" in path()
        with torch.no_grad():
            assert_agree(rnn, LAYOUTS[layout], items=sequences(device=device))


@pytest.mark.parametrize("grad", [False, True])
def test_onednn_resets_too(grad, path):
    rnn, items = layer().float(), sequences(dtype=torch.float32)
    with torch.set_grad_enabled(grad):
        outputs = run_rnn(rnn, pad_sequence(items, batch_first=True), LENGTHS)
        assert "fast path, in 2 rows of 40 frames" in path()
        expected = pad_sequence(alone(rnn, items)[0], batch_first=True)
        torch.testing.assert_close(outputs, expected)
        assert_agree(rnn, items=items, tolerance=2e-5)


@gated
def test_no_value_or_gradient_crosses_between_items(kind):
    rnn, items = layer(kind).float(), sequences(dtype=torch.float32)
    outputs, _ = as_padded(rnn, items)
    gradients = torch.autograd.grad(outputs[3].sum(), items)
    assert [bool(each.any()) for each in gradients] == [number == 3 for number in range(7)]
    louder = [item if number == 3 else 1000 * item for number, item in enumerate(items)]
    assert torch.equal(as_padded(rnn, louder)[0][3], outputs[3])


@gated
@pytest.mark.parametrize("lengths", [LENGTHS, [3, 2]])
def test_dropout_acts_between_layers_in_training_only(kind, lengths):
    rnn = layer(kind, dropout=1.0)  # which leaves nothing to chance
    assert_agree(rnn, items=sequences(lengths))
    assert_agree(rnn.eval(), items=sequences(lengths))
    rnn, items = layer(kind, dropout=0.5), sequences(lengths)
    first, second = (as_padded(rnn, items)[0][0] for _ in range(2))
    assert first.all() and not torch.equal(first, second)


@gated
def test_a_parametrized_weight_is_read_afresh_and_once(kind, path):
    rnn = parametrizations.weight_norm(layer(kind), "weight_hh_l0")
    reads = []
    rnn.parametrizations.weight_hh_l0.register_forward_hook(lambda *_: reads.append(1))
    with torch.no_grad():
        rnn.parametrizations.weight_hh_l0.original0.mul_(2)
    as_padded(rnn, sequences())
    assert len(reads) == 1
    assert_agree(rnn)
    assert "fast path, in" in path()


@gated
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(kind, dtype, path):
    rnn, items = layer(kind), sequences()
    expected, _ = by_pytorch(rnn, items)
    found, state = as_padded(rnn.to(dtype), [item.to(dtype) for item in items])
    assert "fast path, in" in path() and {each.dtype for each in parts_of(state)} == {dtype}
    torch.testing.assert_close([each.double() for each in found], expected, rtol=0, atol=0.03)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("lengths", [LENGTHS, [3, 2]])
def test_autocast(kind, dtype, lengths, device, path):
    rnn = layer(KINDS[kind]).to(device, torch.float32)
    items = sequences(lengths, dtype=torch.float32, device=device)

    def mixed(rnn, items):
        with torch.autocast(device, torch.bfloat16):
            outputs, state = as_padded(rnn, [item.to(dtype) for item in items])
        return [each.float() for each in outputs], [each.float() for each in parts_of(state)]

    assert_agree(rnn, mixed, items=items, tolerance=0.15)
    assert "fast path" in path()


@gated
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(kind, reentrant):
    from torch.utils.checkpoint import checkpoint

    rnn, batch = layer(kind), pad_sequence(sequences(), batch_first=True).detach().requires_grad_()
    expected = torch.autograd.grad(run_rnn(rnn, batch, LENGTHS).sum(), [*rnn.parameters()])
    checkpoint(run_rnn, rnn, batch, LENGTHS, use_reentrant=reentrant).sum().backward()
    torch.testing.assert_close([each.grad for each in rnn.parameters()], list(expected))


@gated
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
def test_a_second_derivative(kind, dtype, tolerance):
    def penalty(run, rnn, items):
        outputs, state = run(rnn, items)
        total = torch.cat(outputs).square().sum()
        return torch.autograd.grad(total, items, create_graph=True), state

    rnn, items = layer(kind).to(dtype), sequences(dtype=dtype)
    assert_agree(rnn, partial(penalty, as_padded), partial(penalty, by_pytorch), items, tolerance)


@gated
def test_a_gradient_of_nan_in_the_padding_is_dropped(kind):
    rnn = layer(kind)
    rows, packing = pack_collate(sequences(), rows="auto", gap=1)
    outputs = run_rnn(rnn, rows, packing)
    (outputs / outputs.norm(dim=2, keepdim=True))[packing["segment_ids"] > 0].sum().backward()
    assert all(each.grad.isfinite().all() for each in rnn.parameters())


class TakesTensors(nn.LSTM):
    def forward(self, inputs):
        outputs, state = super().forward(inputs.tanh())
        return 2 * outputs, state


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, TakesTensors])
@pytest.mark.parametrize("layout", ["padded", "dealt rows", "fixed rows"])
@pytest.mark.parametrize("lengths", [[0, 33, 0, 2, 5], [2, 0], [0, 0]])
def test_empty_items_get_zeros(kind, layout, lengths):
    rnn, items = layer(kind), sequences(lengths)
    outputs, state = LAYOUTS[layout](rnn, items)
    real = np.flatnonzero(lengths).tolist()
    assert [len(each) for each in outputs] == lengths
    assert not any(each[:, np.equal(lengths, 0)].any() for each in parts_of(state))
    if real:
        found = [outputs[n] for n in real], [each[:, real] for each in parts_of(state)]
        torch.testing.assert_close(found, alone(rnn, [items[n] for n in real]))
    torch.cat(outputs).sum().backward()  # DDP would wait for a weight without a gradient
    assert all(each.grad.isfinite().all() for each in rnn.parameters())


def test_a_batch_without_time_or_items():
    assert run_rnn(layer(), torch.zeros(2, 0, 3).double(), [0, 0]).shape == (2, 0, 8)
    assert run_rnn(layer(), torch.zeros(0, 5, 3).double(), []).shape == (0, 5, 8)


def with_old_weight_norm(rnn):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        nn.utils.weight_norm(rnn, "weight_hh_l0")
    rnn.weight_hh_l0_g.data.mul_(2)


def with_forward(rnn):
    def forward(packed):
        outputs, state = type(rnn).forward(rnn, packed)
        return outputs._replace(data=-outputs.data), state

    rnn.forward = forward


def with_output_hook(rnn):
    rnn.register_forward_hook(lambda _, __, out: (out[0]._replace(data=out[0].data + 1), out[1]))


@gated
@pytest.mark.parametrize("layout", ["padded", "PackedSequence", "dealt rows"])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (with_old_weight_norm, "hook"),
        (lambda rnn: nn.utils.spectral_norm(rnn, "weight_ih_l0").eval(), "hook"),
        (lambda rnn: prune.l1_unstructured(rnn, "weight_hh_l1", 0.5), "hook"),
        (with_output_hook, "hook"),
        (with_forward, "forward of its own"),
    ],
)
def test_a_changed_layer_takes_the_slow_path(kind, layout, change, reason, path):
    rnn = layer(kind)
    change(rnn)
    assert_agree(rnn, LAYOUTS[layout])
    assert "slow path" in path() and reason in path()


def test_a_hook_on_all_modules_is_called(path):
    called = []
    with nn.modules.module.register_module_forward_hook(lambda *given: called.append(given[0])):
        as_padded(rnn := layer(), sequences())
    assert called == [rnn] and "hook on all modules" in path()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("kind", "way"), [(nn.RNN, "PackedSequence"), (TakesTensors, "by item")])
def test_other_layers_take_the_slow_path(kind, way, batch_first, layout, path):
    assert_agree(layer(kind, batch_first=batch_first), LAYOUTS[layout], alone)
    assert "slow path" in path() and way in path()


def test_a_subclass_that_only_builds_the_layer_takes_the_fast_path(path):
    assert_agree(layer(type("Mine", (nn.LSTM,), {})))
    assert "fast path" in path()


@pytest.mark.filterwarnings("ignore")
def test_a_quantised_layer_takes_the_slow_path(path):
    model = nn.Sequential(layer().float())
    (rnn,) = torch.ao.quantization.quantize_dynamic(model, {nn.LSTM})
    with torch.no_grad():
        assert_agree(rnn, items=sequences(dtype=torch.float32), tolerance=1e-6)
    assert "slow path" in path()


@pytest.mark.slow
def test_a_compiled_layer_takes_the_slow_path(path):
    wrapped, in_place = torch.compile(layer(), backend="eager"), layer()
    in_place.compile(backend="eager")
    for rnn in wrapped, in_place:
        assert_agree(rnn)
        assert "slow path" in path()


class Model(nn.Module):
    def __init__(self, kind=nn.LSTM, **options):
        super().__init__()
        self.rnn = layer(kind, **options)

    def forward(self, batch, lengths):
        batch = batch.tanh() * 2
        outputs, state = run_rnn(self.rnn, batch, lengths, return_state=True)
        return outputs.sin(), *parts_of(state)


def padded(lengths):
    return pad_sequence(sequences(lengths), batch_first=True).detach(), torch.tensor(lengths)


@pytest.mark.slow
def test_a_compiled_model_builds_no_graph_for_each_batch(path):
    graphs, model = [], Model()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    for number in range(8):
        batch = padded([33 + number, 5, *range(2, 4 + number)])
        found = compiled(*batch)
        assert "fast path, in" in path()
        torch.testing.assert_close(found, model(*batch))
        if number == 2:  # by now the sizes are symbolic
            settled = len(graphs)
    assert 0 < len(graphs) == settled


@gated
@pytest.mark.filterwarnings("ignore")
def test_a_trace_takes_other_lengths(kind, path):
    model = Model(kind)
    traced = torch.jit.trace(model, padded([4, 2, 3]), check_trace=False)
    assert "traced" in path()
    for lengths in LENGTHS, [0, 6]:
        batch = padded(lengths)
        torch.testing.assert_close(traced(*batch), model(*batch))
    with pytest.raises(TypeError, match="as a constant"):
        torch.jit.trace(lambda batch: model(batch, [4, 2]), padded([4, 2])[0])


@pytest.mark.slow
def test_torch_export_is_refused():
    with pytest.raises(RuntimeError, match="dynamo=False"):
        torch.export.export(Model(), padded([4, 2]))


@pytest.mark.parametrize(
    "lengths", [(3, 1), np.array([3, 1], "uint8"), torch.tensor([3, 1]).int(), torch.ones(2) + 2]
)
def test_lengths_of_any_type(lengths):
    rnn, batch = layer(), torch.randn(2, 3, 3).double()
    expected = pad_packed_sequence(rnn(pack_padded_sequence(batch, lengths, True))[0], True)[0]
    torch.testing.assert_close(run_rnn(rnn, batch, lengths), expected)


BATCH = torch.zeros(2, 5, FEATURES, dtype=torch.float64)
ROWS, PACKING = pack_collate([BATCH[0], BATCH[0, :2], BATCH[0, :2]], rows="auto", gap=1)
PACKED = pack_sequence(list(BATCH))


@pytest.mark.parametrize(
    ("inputs", "lengths", "cause"),
    [
        (BATCH[:, :, :2], [5, 5], "takes 3 features, but the last axis of inputs has 2"),
        (PACKED._replace(data=PACKED.data[:, :2]), None, "takes 3 features"),
        (BATCH[0], [5], "must have 3 axes"),
        (BATCH, [5, 5, 5], "3 lengths for 2 items"),
        (BATCH, [5], "1 lengths for 2 items"),
        (BATCH, [5, -1], r"lengths\[1\] is -1"),
        (BATCH, [5, 6], r"lengths\[1\] is 6, but inputs has 5 time steps"),
        (BATCH, [1e30, 5], "inputs has 5 time steps"),
        (BATCH, [1.0, 0.4], r"lengths\[1\] is 0.4, but must be a whole number"),
        (BATCH, [float("nan"), 1], "is nan"),
        (BATCH, torch.ones(2, 5, dtype=torch.bool), "one number for each item"),
        (BATCH, None, "give lengths"),
        (BATCH, {"audio": [5, 5]}, "not the packing"),
        (BATCH.float(), [5, 5], "inputs is torch.float32 on cpu, but the layer's weights"),
        (BATCH.to("meta"), [5, 5], "on meta"),
        (BATCH.numpy(), [5, 5], "must be a tensor"),
        (PACKED, [5, 5], "leave them out"),
        (PACKED._replace(data=PACKED.data[1:]), None, "batch_sizes do not describe"),
        (PackedSequence(PACKED.data, torch.tensor([4, 6])), None, "batch_sizes do not describe"),
        (PACKED._replace(unsorted_indices=torch.tensor([0, 2])), None, "no order of 2 items"),
        (ROWS.transpose(0, 1), PACKING, "whatever the layer's own layout"),
        (ROWS, PACKING | {"lengths": PACKING["lengths"] + 2}, "runs past its row"),
        (ROWS, PACKING | {"lengths": PACKING["lengths"][1:]}, "3 starts, but 2 lengths"),
    ],
)
def test_bad_input_is_refused(inputs, lengths, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        run_rnn(layer(), inputs, lengths)


def test_confused_axes_are_refused():
    with pytest.raises(ValueError, match="build the layer with batch_first=True"):
        run_rnn(layer(batch_first=False), BATCH, [2, 1])


@pytest.mark.filterwarnings("ignore")
def test_what_is_no_plain_layer_is_refused():
    with pytest.raises(TypeError, match="scripted"):
        run_rnn(torch.jit.script(layer()), BATCH, [5, 5])
    with pytest.raises(TypeError, match="got LSTMCell"):
        run_rnn(nn.LSTMCell(3, 4), BATCH, [5, 5])


@pytest.mark.parametrize("gap", [0, 1, 4])
def test_rows_that_a_strided_layer_has_shortened(gap):
    def pooled(values):
        return nn.functional.avg_pool1d(values.mT, 4).mT

    rnn, items = layer(), sequences([140, 9, 30, 47, 4, 22])
    rows, packing = pack_collate(items, rows="auto", gap=gap, pad_to_multiple=4)
    found = unpack(run_rnn(rnn, pooled(rows), packing), packing)
    torch.testing.assert_close(found, alone(rnn, [pooled(item) for item in items])[0])

    rows, packing = pack_collate(items, rows="auto", gap=gap)
    with pytest.raises(ValueError, match=r"gap and a pad_to_multiple"):
        run_rnn(rnn, pooled(rows), packing)


def test_rows_that_a_layer_has_stretched_or_cut():
    rnn, items = layer(), sequences()
    rows, packing = pack_collate(items, rows="auto", gap=1)
    found = unpack(run_rnn(rnn, rows.repeat_interleave(2, 1), packing), packing)
    torch.testing.assert_close(found, alone(rnn, [x.repeat_interleave(2, 0) for x in items])[0])
    with pytest.raises(ValueError, match="pad convolutions"):
        run_rnn(rnn, rows[:, :-2], packing)


def test_the_layer_is_left_as_it_was():
    rnn = layer()
    before = copy.deepcopy(rnn.state_dict()), set(vars(rnn))
    as_padded(rnn, sequences())
    torch.testing.assert_close(rnn.state_dict(), before[0], rtol=0, atol=0)
    assert set(vars(rnn)) == before[1]
