"""`run_rnn` on cuDNN, against each item alone in float64 on the CPU."""

import copy
import logging

import pytest

from tests.gpu.support import DEVICE, LENGTHS, assert_near, autocast, new_items, torch

nn = torch.nn
from batching.torch import check_model, pack_collate, pad_collate, run_rnn, unpack  # noqa: E402

LAYERS = {
    "lstm": (nn.LSTM, {"bidirectional": True}),
    "gru": (nn.GRU, {"bidirectional": True}),
    "projected": (nn.LSTM, {"proj_size": 8}),
    "unbiased": (nn.GRU, {"bias": False}),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


def new_layer(name="lstm", **more):
    torch.manual_seed(0)
    kind, options = LAYERS[name]
    return kind(16, 16, num_layers=2, batch_first=True, **options, **more)


def parts_of(state):
    return list(state) if isinstance(state, tuple) else [state]


def results(rnn, inputs, outputs, states):
    """The items' outputs, their final states, and the gradients of all that."""
    values = [torch.cat(outputs), *states]
    loss = sum(each.float().square().sum() for each in values)
    return [*values, *torch.autograd.grad(loss, [*inputs, *rnn.parameters()])]


def alone(rnn, items, with_states=True):
    rnn = copy.deepcopy(rnn).double()
    inputs = [item.double().requires_grad_() for item in items]
    outputs, states = zip(*map(rnn, inputs), strict=True)
    states = [torch.stack(each, dim=1) for each in zip(*map(parts_of, states), strict=True)]
    return results(rnn, inputs, outputs, states if with_states else [])


@pytest.mark.parametrize("name", LAYERS)
def test_outputs_states_and_gradients(name, arithmetic, caplog):
    caplog.set_level(logging.DEBUG, "batching.rnn")
    rnn, items = new_layer(name), new_items()
    truth = alone(rnn, items)
    inputs = [item.to(DEVICE).requires_grad_() for item in items]
    padded = nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    with autocast(arithmetic):
        outputs, state = run_rnn(rnn.to(DEVICE), padded, LENGTHS, return_state=True)
    assert "fast path" in caplog.text
    outputs = [row[:length] for row, length in zip(outputs, LENGTHS, strict=True)]
    assert_near(results(rnn, inputs, outputs, parts_of(state)), truth, arithmetic)


def test_a_small_lstm_without_states_which_cuda_runs_in_rows(arithmetic):
    rnn, items = new_layer(), new_items()
    truth = alone(rnn, items, with_states=False)
    inputs = [item.to(DEVICE).requires_grad_() for item in items]
    padded = nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    with autocast(arithmetic):
        outputs = run_rnn(rnn.to(DEVICE), padded, LENGTHS)
    outputs = [row[:length] for row, length in zip(outputs, LENGTHS, strict=True)]
    assert_near(results(rnn, inputs, outputs, []), truth, arithmetic)


def test_rows_and_a_packed_sequence_in_inference(arithmetic):
    rnn, items = new_layer().eval(), new_items()
    truth = alone(rnn, items)[:1]
    rnn.to(DEVICE)
    rows, packing = pack_collate(items, gap=1)
    sequence = nn.utils.rnn.pack_sequence(items, enforce_sorted=False).to(DEVICE)
    with torch.inference_mode(), autocast(arithmetic):
        from_rows = unpack(run_rnn(rnn, rows.to(DEVICE), packing), packing)
        from_sequence = nn.utils.rnn.unpack_sequence(run_rnn(rnn, sequence))
    assert_near([torch.cat(list(from_rows))], truth, arithmetic)
    assert_near([torch.cat(from_sequence)], truth, arithmetic)


@pytest.mark.parametrize("arithmetic", ["float32"], indirect=True)
def test_gradients_in_evaluation_mode_have_no_dropout(arithmetic):
    """cuDNN itself refuses a backward pass in that mode."""
    rnn, items = new_layer(dropout=0.5).eval(), new_items()
    truth = alone(rnn, items)
    inputs = [item.to(DEVICE).requires_grad_() for item in items]
    padded = nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    outputs, state = run_rnn(rnn.to(DEVICE), padded, LENGTHS, return_state=True)
    outputs = [row[:length] for row, length in zip(outputs, LENGTHS, strict=True)]
    assert_near(results(rnn, inputs, outputs, parts_of(state)), truth, arithmetic)


def test_check_model_tells_rounding_from_a_layer_that_reads_padding(arithmetic):
    rnn, items = new_layer().to(DEVICE), new_items()[:4]

    def on_device(items):
        padded, lengths = pad_collate(items)
        return padded.to(DEVICE), lengths

    def over_the_padding(padded, lengths):
        # Not the bare layer, which on most CPUs cannot run under autocast.
        return run_rnn(rnn, padded, [padded.shape[1]] * len(padded))

    with autocast(arithmetic):
        check_model(lambda padded, lengths: run_rnn(rnn, padded, lengths), items, on_device)
        with pytest.raises(ValueError, match="depends on its padding"):
            check_model(over_the_padding, items, on_device)
