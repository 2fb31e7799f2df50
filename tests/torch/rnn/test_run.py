"""`run_rnn` on unusual layers, batches and arguments."""

import copy
import warnings

import numpy as np
import pytest

from tests.torch.rnn.support import (
    FEATURES,
    LAYOUTS,
    LENGTHS,
    Model,
    alone,
    as_padded,
    assert_agree,
    by_pytorch,
    layer,
    padded,
    parts_of,
    random_state,
    sequences,
    torch,
)

nn = torch.nn
from torch.nn.utils import parametrizations, prune  # noqa: E402
from torch.nn.utils.rnn import (  # noqa: E402
    PackedSequence,
    pack_padded_sequence,
    pack_sequence,
    pad_packed_sequence,
    unpack_sequence,
)

from batching.torch import pack_collate, run_rnn, unpack  # noqa: E402

gated = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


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
    assert "fast path" in path()


class TakesTensors(nn.LSTM):
    def forward(self, inputs, hx=None):
        outputs, state = super().forward(inputs.tanh(), hx)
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


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, TakesTensors])
@pytest.mark.parametrize("lengths", [[0, 33, 0, 2], [0, 0]])
def test_empty_items_keep_their_initial_state(kind, lengths):
    rnn = layer(kind)
    hx = random_state(rnn, len(lengths))
    _, final = as_padded(rnn, sequences(lengths), hx)
    for first, last in zip(parts_of(hx), parts_of(final), strict=True):
        assert (first == last).all(2).all(0).tolist() == [length == 0 for length in lengths]


def test_a_batch_without_time_or_items():
    assert run_rnn(layer(), torch.zeros(2, 0, 3).double(), [0, 0]).shape == (2, 0, 8)
    assert run_rnn(layer(), torch.zeros(0, 5, 3).double(), []).shape == (0, 5, 8)


def with_old_weight_norm(rnn):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        nn.utils.weight_norm(rnn, "weight_hh_l0")
    rnn.weight_hh_l0_g.data.mul_(2)


def with_forward(rnn):
    def forward(packed, hx=None):
        outputs, state = type(rnn).forward(rnn, packed, hx)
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
    assert "slow path" in path()
    assert reason in path()


def test_a_hook_on_all_modules_is_called(path):
    called = []
    with nn.modules.module.register_module_forward_hook(lambda *given: called.append(given[0])):
        as_padded(rnn := layer(), sequences())
    assert called == [rnn]
    assert "hook on all modules" in path()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(("kind", "way"), [(nn.RNN, "PackedSequence"), (TakesTensors, "by item")])
def test_other_layers_take_the_slow_path(kind, way, batch_first, layout, path):
    assert_agree(layer(kind, batch_first=batch_first), LAYOUTS[layout], alone)
    assert "slow path" in path()
    assert way in path()


@pytest.mark.parametrize("kind", [nn.RNN, TakesTensors])
def test_the_slow_path_passes_the_initial_state_on(kind):
    def singly(rnn, items, hx):
        starts = [[part[:, [n]] for part in parts_of(hx)] for n in range(len(items))]
        starts = [tuple(each) if len(each) == 2 else each[0] for each in starts]
        results = [rnn(item[None], start) for item, start in zip(items, starts, strict=True)]
        return [outputs[0] for outputs, _ in results], ()

    rnn = layer(kind)
    assert_agree(rnn, truth=singly, hx=random_state(rnn, len(LENGTHS)), return_state=False)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("call", ["__call__", "forward", "run_rnn"])
def test_a_subclass_calls_it_from_its_forward(kind, call, path):
    class Doubling(kind):
        def forward(self, packed, hx=None):
            outputs, state = run_rnn(self, packed, hx=hx, return_state=True)
            return outputs._replace(data=2 * outputs.data), state

    rnn, stock, items = layer(Doubling), layer(kind), sequences()
    stock.load_state_dict(rnn.state_dict())
    calls = []
    rnn.register_forward_hook(lambda *_: calls.append(1))
    packed, hx = pack_sequence(items, enforce_sorted=False), random_state(rnn, len(items))
    outputs = (
        run_rnn(rnn, packed, hx=hx) if call == "run_rnn" else getattr(rnn, call)(packed, hx)[0]
    )
    expected = [2 * each for each in by_pytorch(stock, items, hx)[0]]
    torch.testing.assert_close(unpack_sequence(outputs), expected)
    assert len(calls) == (0 if call == "forward" else 1)
    if call != "run_rnn":
        assert ("slow path" if kind is nn.RNN else "fast path") in path()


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


@pytest.mark.slow
def test_a_compiled_model_builds_no_graph_for_each_batch(path):
    graphs, model = [], Model()
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    for number in range(8):
        batch = padded([33 + number, 5, *range(2, 4 + number)])
        found = compiled(*batch)
        assert "fast path" in path()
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


@pytest.mark.filterwarnings("ignore")
def test_a_trace_takes_an_initial_state():
    rnn = layer(nn.GRU).requires_grad_(False)

    def run(batch, lengths, hx):
        return run_rnn(rnn, batch, lengths, hx=hx, return_state=True)

    traced = torch.jit.trace(run, (*padded([4, 2]), random_state(rnn, 2)), check_trace=False)
    arguments = *padded([3, 0, 6]), random_state(rnn, 3)
    torch.testing.assert_close(traced(*arguments), run(*arguments))


@pytest.mark.slow
def test_torch_export_is_refused():
    with pytest.raises(RuntimeError, match="dynamo=False"):
        torch.export.export(Model(), padded([4, 2]))


@pytest.mark.parametrize("lengths", [(3, 1), np.array([3, 1], "uint8"), torch.tensor([3, 1]).int()])
def test_lengths_of_any_integer_type(lengths):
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
        (BATCH, np.array([2**63, 5], "uint64"), "inputs has 5 time steps"),
        (BATCH, [1.0, 0.4], "must be integers"),
        (BATCH, torch.ones(2), "relative to the batch's width"),
        (BATCH, torch.ones(2, 5, dtype=torch.bool), "one number for each item"),
        (BATCH, None, "give lengths"),
        (BATCH, {"audio": [5, 5]}, "not the packing"),
        (BATCH.float(), [5, 5], "inputs is torch.float32 on cpu, but the layer's weights"),
        (BATCH.to("meta"), [5, 5], "on meta"),
        (BATCH.numpy(), [5, 5], "must be a tensor"),
        (PACKED, [5, 5], "leave them out"),
        (PACKED, random_state(layer(), 2), "give an initial state as hx="),
        (BATCH, random_state(layer(nn.GRU), 2), "give an initial state as hx="),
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
    with pytest.raises(TypeError, match=r"got torch\.nn\..*LSTMCell$"):
        run_rnn(nn.LSTMCell(3, 4), BATCH, [5, 5])
    with pytest.raises(TypeError, match=r"support\.Model\. Give the layer within it, \.rnn"):
        run_rnn(Model(), BATCH, [5, 5])


HIDDEN = torch.zeros(4, 2, 4, dtype=torch.float64)


@pytest.mark.parametrize(
    ("kind", "hx", "cause"),
    [
        (nn.LSTM, HIDDEN, r"a pair \(h_0, c_0\) of shapes \(4, 2, 4\) and \(4, 2, 4\)"),
        (nn.LSTM, (HIDDEN, None), "got Tensor and NoneType"),
        (nn.LSTM, (HIDDEN, HIDDEN.float()), "hx is torch.float32"),
        (nn.GRU, (HIDDEN, HIDDEN), "a tensor of shape"),
        (nn.GRU, HIDDEN.transpose(0, 1), "whatever the layer's batch_first"),
        (nn.RNN, HIDDEN[:, :1], r"got \(4, 1, 4\)"),
    ],
)
def test_a_bad_initial_state_is_refused(kind, hx, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        run_rnn(layer(kind), BATCH, [5, 2], hx=hx)


@pytest.mark.parametrize("gap", [0, 1, 4])
def test_rows_that_a_strided_layer_has_shortened(gap):
    def pooled(values):
        return nn.functional.avg_pool1d(values.mT, 4).mT

    rnn, items = layer(), sequences([140, 9, 30, 47, 4, 22])
    rows, packing = pack_collate(items, rows="auto", gap=gap, pad_to_multiple=4, round_down=True)
    found = unpack(run_rnn(rnn, pooled(rows), packing), packing)
    torch.testing.assert_close(found, alone(rnn, [pooled(item) for item in items])[0])

    rows, packing = pack_collate(items, rows="auto", gap=gap)
    with pytest.raises(ValueError, match=r"gap and a pad_to_multiple"):
        run_rnn(rnn, pooled(rows), packing)


def test_rows_keep_the_last_frame_of_a_padded_convolution():
    convolution = nn.Conv1d(FEATURES, FEATURES, 5, stride=2, padding=2).double()
    rnn, items = layer(), sequences()
    rows, packing = pack_collate(items, rows="auto", gap=2, pad_to_multiple=2)
    found = unpack(run_rnn(rnn, convolution(rows.mT).mT, packing), packing)
    torch.testing.assert_close(found, alone(rnn, [convolution(item.T).T for item in items])[0])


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
