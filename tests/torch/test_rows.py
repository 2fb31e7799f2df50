"""Front ends on packed rows, against the stock layers on each item alone."""

import pytest

from tests.support import need

torch = need("torch")
from torch import nn  # noqa: E402

from batching.torch import pack_collate, run_rnn, unpack  # noqa: E402

LENGTHS = (100, 61, 42, 23, 4, 5)
LAYOUTS = [{"rows": "auto"}, {"rows": 2}, {}, {"row_length": 128}]


def items_of(lengths):
    torch.manual_seed(0)
    return [torch.randn(length, 3, dtype=torch.float64) for length in lengths]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("layer", "options"),
    [
        (nn.Conv1d(3, 2, 5, stride=4, padding=2), {}),
        (nn.Conv1d(3, 2, 3, stride=2, padding=1), {}),
        (nn.ConvTranspose1d(3, 2, 2, stride=2), {}),
        (nn.MaxPool1d(4), {"round_down": True}),
    ],
)
def test_items_get_the_frames_and_values_of_the_stock_layer(layer, options, layout):
    items = items_of(LENGTHS)
    rows, packing = pack_collate(items, gap=4, pad_to_multiple=4, **layout, **options)
    outputs = unpack(layer.double()(rows.mT).mT, packing)
    torch.testing.assert_close(outputs, [layer(item.T).T for item in items])


def test_an_item_that_is_a_whole_row_gets_all_its_frames():
    rows, packing = pack_collate(items_of([11]))
    assert len(unpack(rows[:, 2::2], packing)[0]) == 5


@pytest.mark.parametrize("lengths", [(3, 5), (4, 5)])
def test_items_that_do_not_start_or_end_on_a_frame_are_refused(lengths):
    rows, packing = pack_collate(items_of(lengths))
    with pytest.raises(ValueError, match="borders fall between frames"):
        unpack(rows[:, ::2], packing)


def test_automatic_rows_need_a_stated_gap():
    rows, packing = pack_collate([torch.ones(length, 2) for length in LENGTHS], rows="auto")
    lstm = torch.nn.LSTM(2, 2)
    run_rnn(lstm, rows, packing)
    convolved = torch.nn.Conv1d(2, 2, 3, padding=1)(rows.mT).mT
    with pytest.raises(ValueError, match="needs a gap"):
        run_rnn(lstm, convolved, packing)
    with pytest.raises(ValueError, match="needs a gap"):
        unpack(convolved.detach(), packing)


@pytest.mark.parametrize("labels", [(2, 4), (3, 4)])
def test_labels_are_padded_even_where_they_are_as_long_as_the_input(labels):
    pairs = zip((3, 4), labels, strict=True)
    batch, _ = pack_collate([{"x": torch.ones(n), "labels": torch.ones(m)} for n, m in pairs])
    assert batch["labels"].shape == (2, 4)


@pytest.mark.parametrize(("key", "field"), [("x", ["x", "tags"]), ("input_ids", None)])
def test_fields_are_packed_together_or_refused(key, field):
    items = [{key: [1, 2], "tags": [3, 4], "class": 1}, {key: [5], "tags": [6], "class": 0}]
    assert pack_collate(items, field=field)[0]["tags"].tolist() == [[3, 4, 6]]
    items[1]["tags"] = [6, 7]
    with pytest.raises(ValueError, match=r"item 1\['tags'\] of the batch has 2 steps"):
        pack_collate(items, field=field)
    assert pack_collate(items, field=[key])[0]["tags"].tolist() == [[3, 4], [6, 7]]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("pad_axis", [-1, {"x": 1}])
def test_time_may_be_the_last_axis(layout, pad_axis):
    items = items_of(LENGTHS)
    turned = [{"x": item.T, "labels": [1, 2]} for item in items]
    batch, packing = pack_collate(turned, gap=1, pad_axis=pad_axis, **layout)
    torch.testing.assert_close(unpack(batch["x"].mT, packing), items)


def test_items_with_time_last_name_the_option():
    with pytest.raises(ValueError, match="pad_axis"):
        pack_collate([item.T for item in items_of(LENGTHS)])


def test_a_front_end_that_rounds_both_ways_can_state_its_frames():
    layers = nn.Sequential(nn.Conv1d(3, 2, 3, stride=2, padding=1), nn.MaxPool1d(2)).double()
    items = items_of(LENGTHS)
    rows, packing = pack_collate(items, rows="auto", gap=4, pad_to_multiple=4)
    frames = (packing["lengths"] + 1) // 2 // 2
    outputs = unpack(layers(rows.mT).mT, packing | {"lengths": frames * 4})
    torch.testing.assert_close(outputs, [layers(item.T).T for item in items])
