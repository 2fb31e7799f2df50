"""Small layers and batches, the forms in which `run_rnn` takes them, and what is right for them."""

from functools import partial

from tests.support import need

torch = need("torch")
from torch import nn  # noqa: E402
from torch.nn.utils.rnn import pack_sequence, pad_sequence, unpack_sequence  # noqa: E402

from batching.torch import pack_collate, run_rnn, unpack  # noqa: E402

FEATURES = 3
# Long enough that the stock kernel is not the quickest, with items that share a row.
LENGTHS = [7, 33, 1, 12, 5, 12, 3]
KINDS = {"LSTM": nn.LSTM, "projected LSTM": partial(nn.LSTM, proj_size=2), "GRU": nn.GRU}


def layer(kind=nn.LSTM, **options):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True, **options}
    return kind(FEATURES, 4, **options).double()


def sequences(lengths=LENGTHS, **options):
    options = {"dtype": torch.float64, "requires_grad": True, **options}
    return [torch.randn(int(length), FEATURES, **options) for length in lengths]


def parts_of(state):
    return [state] if isinstance(state, torch.Tensor) else list(state)


def by_pytorch(rnn, items, hx=None):
    packed, state = rnn(pack_sequence(items, enforce_sorted=False), hx)
    return unpack_sequence(packed), state


def alone(rnn, items):
    results = [rnn(item.unsqueeze(0 if rnn.batch_first else 1)) for item in items]
    states = zip(*(parts_of(state) for _, state in results), strict=True)
    return [each.flatten(0, 1) for each, _ in results], [torch.cat(each, 1) for each in states]


def results_of(rnn, inputs, lengths, hx, return_state):
    results = run_rnn(rnn, inputs, lengths, hx=hx, return_state=return_state)
    return results if return_state else (results, ())


def as_padded(rnn, items, hx=None, return_state=True):
    lengths = [len(item) for item in items]
    batch = pad_sequence(items, batch_first=True, padding_value=float("nan"))
    batch = nn.functional.pad(batch, (0, 0, 0, 2), value=float("nan"))
    batch_first = getattr(rnn, "module", rnn).batch_first
    outputs, state = results_of(
        rnn, batch if batch_first else batch.transpose(0, 1), lengths, hx, return_state
    )
    outputs = outputs if batch_first else outputs.transpose(0, 1)
    assert outputs.shape[:2] == batch.shape[:2]
    assert not outputs[batch[:, :, 0].isnan()].any()
    return [row[:length] for row, length in zip(outputs, lengths, strict=True)], state


def as_packed_sequence(rnn, items, hx=None, return_state=True):
    packed = pack_sequence(items, enforce_sorted=False)
    outputs, state = results_of(rnn, packed, None, hx, return_state)
    return unpack_sequence(outputs), state


def as_rows(rnn, items, hx=None, return_state=True, **options):
    rows, packing = pack_collate(items, pad_value=float("nan"), **options)
    outputs, state = results_of(rnn, rows, packing, hx, return_state)
    assert outputs.shape[:2] == rows.shape[:2]
    assert not outputs[packing["segment_ids"] == 0].any()
    return unpack(outputs, packing), state


LAYOUTS = {
    "padded": as_padded,
    "PackedSequence": as_packed_sequence,
    "dealt rows": partial(as_rows, rows="auto", gap=1),
    "one row without gaps": as_rows,
    "fixed rows": partial(as_rows, row_length=50, gap=3, pad_to_multiple=2),
}


def random_state(rnn, items):
    """An initial state that needs gradients, in the layer's own form."""
    count = rnn.num_layers * (2 if rnn.bidirectional else 1)
    dtype = next(rnn.parameters()).dtype
    hidden, cell = (
        torch.randn(count, items, units, dtype=dtype, requires_grad=True)
        for units in (rnn.proj_size or rnn.hidden_size, rnn.hidden_size)
    )
    return (hidden, cell) if isinstance(rnn, nn.LSTM) else hidden


def results_and_gradients(run, rnn, items, hx=None, return_state=True):
    torch.manual_seed(1)  # for dropout
    outputs, state = run(rnn, items) if hx is None else run(rnn, items, hx)
    results = [*outputs, *(parts_of(state) if return_state else ())]
    if not torch.is_grad_enabled():
        return results
    factors = (torch.arange(each.numel()).cos().view(each.shape).to(each) for each in results)
    loss = sum((each * factor).sum() for each, factor in zip(results, factors, strict=True))
    sources = [*items, *rnn.parameters(), *(() if hx is None else parts_of(hx))]
    return [*results, *torch.autograd.grad(loss, [each for each in sources if each.requires_grad])]


def assert_agree(rnn, run=as_padded, truth=by_pytorch, items=None, tolerance=1e-10, **options):
    items = items or sequences()
    found, expected = (results_and_gradients(each, rnn, items, **options) for each in (run, truth))
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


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
