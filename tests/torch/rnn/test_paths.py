"""Every fast path against PyTorch's own ``PackedSequence``."""

import tracemalloc
import warnings
from functools import partial

import numpy as np
import pytest

from tests.private_names import missing
from tests.torch.rnn.support import (
    KINDS,
    LAYOUTS,
    LENGTHS,
    as_packed_sequence,
    as_padded,
    assert_agree,
    by_pytorch,
    layer,
    padded,
    parts_of,
    random_state,
    results_of,
    sequences,
    torch,
)

nn = torch.nn
from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from batching.collate.rows import cheapest_layout  # noqa: E402
from batching.torch import pack_collate, run_rnn  # noqa: E402
from batching.torch.rnn import fast, paths, private  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported")

OUR_CASES = [("LSTM", "rows"), ("LSTM", "segments"), *((kind, "scan") for kind in KINDS)]
our_paths = pytest.mark.parametrize(("kind", "way"), OUR_CASES)
all_paths = pytest.mark.parametrize(("kind", "way"), OUR_CASES + [(k, "kernel") for k in KINDS])


def state_options(rnn, way, items=None):
    """Initial and final states, on the paths that have them."""
    if way == "rows":
        return {"hx": None, "return_state": False}
    return {"hx": random_state(rnn, items or len(LENGTHS)), "return_state": True}


def assert_path_agrees(rnn, items, hx, return_state, form=as_padded, tolerance=1e-10):
    run = partial(form, return_state=return_state)
    assert_agree(rnn, run, items=items, tolerance=tolerance, hx=hx, return_state=return_state)


@all_paths
def test_outputs_states_and_gradients_with_random_options(kind, way, prefer, path):
    prefer(way)
    for seed in range(15):
        random = np.random.RandomState(seed)
        switches = ("bias", "bidirectional", "batch_first")
        options = {name: bool(random.randint(2)) for name in switches}
        layers = random.randint(1, 4)
        dropout = random.choice([0, 0.4]) if layers > 1 else 0
        rnn = layer(KINDS[kind], num_layers=layers, dropout=float(dropout), **options)
        rnn.train(random.rand() < 0.8)
        # Ties are likely. Under dropout, their order would decide which item gets which mask.
        lengths = 1 + random.choice(random.choice([8, 25]), random.randint(2, 7), not dropout)
        lengths[0] = lengths.max() + 1
        items = sequences(random.permutation(lengths), requires_grad=random.rand() < 0.8)
        for weight in list(rnn.parameters())[1:]:
            weight.requires_grad_(random.rand() < 0.8)
        hx = random_state(rnn, len(items)) if way != "rows" and random.randint(2) else None
        return_state = way != "rows" and bool(random.randint(2))
        form = list(LAYOUTS.values())[seed % len(LAYOUTS)]
        with torch.set_grad_enabled(random.rand() < 0.8):
            assert_path_agrees(rnn, items, hx, return_state, form)
        assert way in path()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lengths", [[1], [40], [4, 4], [1, 1, 1]])
@pytest.mark.parametrize("way", ["kernel", "scan"])
def test_items_of_one_length(kind, way, lengths, prefer):
    prefer(way)
    rnn = layer(KINDS[kind])
    assert_path_agrees(rnn, sequences(lengths), **state_options(rnn, way, len(lengths)))


@our_paths
def test_float32_at_a_size_for_which_onednn_multiplies(kind, way, prefer, path, monkeypatch):
    prefer(way)
    monkeypatch.setattr("batching.torch.rnn.scan.chunks.LARGEST_BLOCK", 128)
    options = {"proj_size": 120} if kind == "projected LSTM" else {}
    rnn = KINDS[kind](40, 144, bidirectional=True, batch_first=True, **options)
    items = [torch.randn(n, 40, requires_grad=True) for n in (9, 20, 2, 14, 11, 17) * 4]
    assert_path_agrees(rnn, items, **state_options(rnn, way, len(items)), tolerance=1e-4)
    assert way in path()


@pytest.mark.parametrize("width_bits", [1, 2, 64])
@pytest.mark.parametrize("call_cost", [0, 10, 200])
def test_segments_hold_each_frame_once_and_bound_their_padding(call_cost, width_bits):
    for seed in range(20):
        lengths = np.random.RandomState(seed).geometric(0.03, 1 + seed)
        order = paths.PackedOrder.of_lengths(lengths)
        segments = order.segments(call_cost, width_bits)
        places = order.places_in_segments(segments)
        size = sum(width * rows for width, rows in segments)
        assert len(set(places.tolist())) == lengths.sum()
        assert places.max() < size <= lengths.sum() + call_cost * len(segments)


@all_paths
def test_results_without_gradients_can_feed_a_layer_that_trains(kind, way, prefer):
    prefer(way)
    with torch.no_grad():
        packed = nn.utils.rnn.pack_sequence(sequences([9, 4, 2]))
        outputs, state = results_of(layer(KINDS[kind]), packed, None, None, way != "rows")
    assert not any(each.is_inference() for each in [outputs.data, *parts_of(state)])


def test_a_frozen_layer_gives_the_gradients_of_its_inputs(prefer):
    prefer("scan")
    rnn = layer().requires_grad_(False)
    assert_path_agrees(rnn, sequences(), **state_options(rnn, "scan"))


@pytest.mark.parametrize(
    ("kind", "lengths", "state", "way"),
    [
        (nn.GRU, range(60, 300, 8), False, "scan"),
        (nn.LSTM, range(60, 300, 8), True, "segments"),
        (nn.LSTM, range(60, 300, 8), False, "segments"),
        (nn.LSTM, [300, 40, 90, 20, 70, 60], False, "rows"),
        (nn.LSTM, [200, 200], False, "kernel"),
        (nn.GRU, [2, 1], False, "kernel"),
    ],
)
def test_the_path_follows_the_cost(kind, lengths, state, way):
    rnn = kind(160, 128, 2, bidirectional=True)
    order = paths.PackedOrder.of_lengths(np.array(lengths))
    assert paths.quickest_path(rnn, torch.ones(1), None, order, state).name == way.upper()


@all_paths
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_bad_value_stays_within_its_item(kind, way, dtype, prefer):
    prefer(way)
    rnn, items = layer(KINDS[kind]).to(dtype), sequences(dtype=dtype)
    run = partial(as_packed_sequence, rnn, **state_options(rnn, way))

    def of_other_items(inputs, factor=1.0):
        outputs, state = run(inputs)
        loss = sum(each.sum() * (factor if n == 4 else 1) for n, each in enumerate(outputs))
        gradients = torch.autograd.grad(loss, items)
        finals = [part[:, :4] for part in parts_of(state)]
        return [*outputs[:4], *outputs[5:], *gradients[:4], *gradients[5:], *finals]

    expected = of_other_items(items)
    for bad in np.nan, np.inf, -np.inf, torch.finfo(dtype).max:
        spoilt = [*items[:4], items[4].index_fill(0, torch.tensor([2]), bad), *items[5:]]
        torch.testing.assert_close(of_other_items(spoilt), expected)
        torch.testing.assert_close(of_other_items(items, factor=bad), expected)


@pytest.mark.parametrize("way", ["rows", "segments"])
@pytest.mark.parametrize("name", ["bias_ih_l0", "bias_hh_l1_reverse", "weight_hh_l0"])
@pytest.mark.parametrize("value", [20_000, -20_000])
def test_huge_weights_do_not_open_a_shut_gate(way, name, value, prefer):
    prefer(way)
    rnn = layer()
    with torch.no_grad():
        getattr(rnn, name)[:8] = value
        assert_path_agrees(rnn, sequences(), **state_options(rnn, way), tolerance=1e-8)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.parametrize("way", ["rows", "segments", "scan"])
def test_memory_follows_the_frames(way, prefer):
    prefer(way)
    longest, items = 80, 2000
    rnn = layer(num_layers=1, bidirectional=False).float()
    rows, packing = pack_collate(sequences([longest] + [1] * items, dtype=torch.float32))
    run = partial(run_rnn, rnn, rows.detach(), packing, return_state=way != "rows")
    with LargestTensor() as largest:
        results = run()
        (results if way == "rows" else results[1][1]).sum().backward()
    assert largest.size < longest * items / 2
    tracemalloc.start()  # for the indices
    run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < longest * items * 4


@all_paths
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision(kind, way, dtype, prefer):
    prefer(way)
    rnn, items = layer(KINDS[kind]), sequences()
    expected, _ = by_pytorch(rnn, items)
    found, state = as_padded(rnn.to(dtype), [x.to(dtype) for x in items], None, way != "rows")
    assert {each.dtype for each in [*found, *parts_of(state)]} == {dtype}
    torch.testing.assert_close([each.double() for each in found], expected, rtol=0, atol=0.03)
    torch.cat(found).sum().backward()


@all_paths
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_autocast(kind, way, dtype, prefer):
    prefer(way)
    rnn = layer(KINDS[kind]).float()

    def mixed(rnn, items, hx=None, *, return_state):
        with torch.autocast("cpu", torch.bfloat16):
            outputs, state = as_padded(rnn, [item.to(dtype) for item in items], hx, return_state)
        assert outputs[0].dtype == (dtype if hx is None else torch.float32)
        return [each.float() for each in outputs], state

    items = sequences(dtype=torch.float32)
    assert_path_agrees(rnn, items, **state_options(rnn, way), form=mixed, tolerance=0.15)


@pytest.mark.parametrize("lengths", [LENGTHS, [5, 5]])
def test_bfloat16_keeps_away_from_onednn_on_a_cpu_without_it(lengths, path, monkeypatch):
    monkeypatch.setattr(private, "onednn_has_bfloat16", lambda: False)
    with torch.autocast("cpu", torch.bfloat16):
        as_padded(layer().float(), sequences(lengths, dtype=torch.float32), return_state=False)
    assert "scan" in path()


@our_paths
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_with_dropout(kind, way, reentrant, prefer):
    """The reentrant kind first runs without gradients, for which another path may be quicker."""
    rnn, batch = layer(KINDS[kind], dropout=0.5), padded(LENGTHS)[0].requires_grad_()

    def run(batch):
        prefer(way if torch.is_grad_enabled() else "kernel")
        return run_rnn(rnn, batch, LENGTHS)

    torch.manual_seed(0)
    expected = torch.autograd.grad(run(batch).square().sum(), [*rnn.parameters()])
    torch.manual_seed(0)
    checkpoint(run, batch, use_reentrant=reentrant).square().sum().backward()
    torch.testing.assert_close([each.grad for each in rnn.parameters()], list(expected))


@our_paths
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-4)])
def test_a_second_derivative(kind, way, dtype, tolerance, prefer):
    def penalty(run, rnn, items, hx=None):
        outputs, state = run(rnn, items, hx)
        total = torch.cat(outputs).square().sum()
        return torch.autograd.grad(total, items, create_graph=True), state

    prefer(way)
    rnn, items = layer(KINDS[kind]).to(dtype), sequences([5, 9, 2], dtype=dtype)
    options = state_options(rnn, way, len(items))
    ours = partial(penalty, partial(as_padded, return_state=options["return_state"]))
    assert_agree(rnn, ours, partial(penalty, by_pytorch), items, tolerance, **options)


@our_paths
def test_a_graph_is_used_twice_and_its_outputs_change_in_place(kind, way, prefer):
    prefer(way)
    rnn = layer(KINDS[kind], bidirectional=False)
    packed = nn.utils.rnn.pack_sequence(sequences(), enforce_sorted=False)
    expected = torch.autograd.grad(rnn(packed)[0].data.relu().sum(), [*rnn.parameters()])
    loss = run_rnn(rnn, packed).data.relu_().sum()
    for _ in range(2):
        found = torch.autograd.grad(loss, [*rnn.parameters()], retain_graph=True)
        torch.testing.assert_close(found, expected)


@our_paths
@pytest.mark.filterwarnings("ignore")
def test_jacobians(kind, way, prefer):
    prefer(way)
    rnn = layer(KINDS[kind], num_layers=1)
    packed = nn.utils.rnn.pack_sequence(sequences([3, 1], requires_grad=False))
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(lambda data: rnn(packed._replace(data=data))[0].data, packed.data)

    def ours(data):
        return run_rnn(rnn, packed._replace(data=data)).data

    torch.testing.assert_close(jacobian(ours, packed.data, vectorize=True), expected)


@our_paths
def test_a_gradient_of_nan_in_the_padding_is_dropped(kind, way, prefer):
    prefer(way)
    rnn = layer(KINDS[kind])
    rows, packing = pack_collate(sequences(), rows="auto", gap=1)
    outputs = run_rnn(rnn, rows, packing)
    (outputs / outputs.norm(dim=2, keepdim=True))[packing["segment_ids"] > 0].sum().backward()
    assert all(each.grad.isfinite().all() for each in rnn.parameters())


class OtherDevice(TorchFunctionMode):
    """Follows a call on the meta device. It counts uploads, and stands in for the kernel."""

    def __init__(self):
        super().__init__()
        self.uploads, self.kernel_inputs = 0, []

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function in (torch.lstm, torch.gru):
            warnings.warn("RNN module weights are not part of single contiguous", stacklevel=1)
            inputs = arguments[0]
            state = parts_of(arguments[2 if inputs.ndim == 2 else 1])
            self.kernel_inputs.append(inputs.shape)
            return inputs.new_empty(*inputs.shape[:-1], 2 * state[0].shape[2]), *state
        result = function(*arguments, **options or {})
        if function is torch.Tensor.to and arguments[0].is_cpu and result.is_meta:
            self.uploads += 1
        return result


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("cudnn", "kind", "units", "gradients", "state", "in_rows"),
    [
        (True, "LSTM", 128, True, False, True),
        (True, "LSTM", 192, False, False, True),
        (True, "LSTM", 129, True, False, False),
        (True, "LSTM", 193, False, False, False),
        (True, "LSTM", 128, True, True, False),
        (True, "projected LSTM", 128, True, False, False),
        (True, "GRU", 128, True, False, False),
        (False, "LSTM", 128, True, False, False),
    ],
)
def test_other_devices(cudnn, kind, units, gradients, state, in_rows, monkeypatch):
    monkeypatch.setattr(paths, "_has_cudnn", lambda _: cudnn)
    monkeypatch.setattr(fast, "gates_stay_shut", lambda *_: True)  # meta tensors have no values
    rnn = KINDS[kind](40, units, 2, bidirectional=True, batch_first=True, device="meta")
    batch = torch.empty(len(LENGTHS), max(LENGTHS), 40, device="meta")
    with OtherDevice() as device, torch.set_grad_enabled(gradients):
        run_rnn(rnn, batch, LENGTHS, return_state=state)
    assert device.uploads == 1
    if in_rows:
        assert [shape[2] for shape in device.kernel_inputs] == [48, 2 * units + 8]
    else:
        assert device.kernel_inputs == [(sum(LENGTHS), 40)]


def test_rows_stay_within_the_steps_that_cudnn_takes():
    lengths = np.array([65_400, 33_000, 33_000])
    assert cheapest_layout(lengths, 1, paths.GPU_STEP_COST).width > 65_535
    order = paths.PackedOrder.of_lengths(lengths)
    assert paths.quickest_layout(layer(), torch.empty(1, device="meta"), order).width == 65_400


def test_the_private_names_that_we_use_exist():
    operators = {
        name: getattr(torch.ops.mkldnn, name)
        for name in ("_linear_pointwise", "_is_mkldnn_bf16_supported")
    }
    owners = torch, torch._C, torch.autograd.forward_ad, nn.LSTM(1, 1), operators
    assert missing("torch/rnn/private.py", *owners) == set()
