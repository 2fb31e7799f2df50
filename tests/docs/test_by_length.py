"""The guides to `run_by_length` and to rows, against the stock layers."""

import pytest

from tests.support import need, run_examples

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


def test_any_model_by_length():
    torch = need("torch")
    names = run_examples("docs/guides/by-length.md", until="MXNet")
    encoder, features, frames, real = map(names.get, ("encoder", "features", "frames", "real"))
    encoder.eval()
    found = names["run_by_length"](names["encode"], features, frames, ~real)
    torch.testing.assert_close(found[real], encoder(features, frames)[real])


def test_a_front_end_in_rows_gives_the_stock_layers_frames_and_values(capsys):
    torch = need("torch")
    names = run_examples("docs/guides/rows.md")
    assert capsys.readouterr().out.startswith("an item's output depends on its padding")
    model, collate, items = names["model"], names["collate"], names["items"][:12]
    for item, scores in zip(items, model(*collate(items)), strict=True):
        values = model.second(model.first(item["features"].T).relu()).relu().T
        torch.testing.assert_close(scores, model.output(model.lstm(values)[0]).log_softmax(1))
