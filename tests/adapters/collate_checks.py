"""What both twins of pad_collate must do. A subclass gives ``collate`` and ``to_numpy``."""

from collections import namedtuple

import numpy as np
import pytest


class CollateChecks:
    def plain(self, value):
        return self.to_numpy(value).tolist()

    @pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int64", "bool"])
    def test_arrays_keep_their_values_and_type(self, dtype):
        arrays = [np.arange(1, 2 * n + 1).reshape(n, 2).astype(dtype) for n in (3, 0, 5)]
        batch, lengths = map(self.to_numpy, self.collate(arrays))
        assert batch.shape == (3, 5, 2) and batch.dtype == dtype and lengths.tolist() == [3, 0, 5]
        for row, array in zip(batch, arrays, strict=True):
            assert np.array_equal(row[: len(array)], array) and not row[len(array) :].any()

    def test_the_frameworks_own_arrays_are_padded_too(self):
        rows = [self.collate([row])[0][0] for row in ([1, 2], [3])]
        assert self.plain(self.collate(rows, pad_value=-1)[0]) == [[1, 2], [3, -1]]

    @pytest.mark.parametrize(
        "make", [lambda *f: f, lambda *f: [*f], namedtuple("Item", "x y name")]
    )
    def test_tuples(self, make):
        items = [make(np.ones(2), 4, "a"), make(np.ones(1), 5, "b")]
        (padded, numbers, names), lengths = batch = self.collate(items, pad_value=(9,))
        assert self.plain(padded) == [[1, 1], [1, 9]] and self.plain(numbers) == [4, 5]
        assert names == ["a", "b"] and self.plain(lengths[0]) == [2, 1]
        assert lengths[1:] == (None, None)
        assert hasattr(batch[0], "name") == hasattr(items[0], "name")

    def test_dicts_with_text_gaps_and_nesting(self):
        batch, lengths = self.collate(
            [
                {"text": "a b", "words": [], "speaker": 3, "in": {"tokens": [], "weight": 0.5}},
                {"text": None, "words": ["c"], "speaker": None, "in": {"tokens": [7], "weight": 1}},
            ],
            pad_value={"in": {"tokens": -100}},
            pad_to_multiple=2,
        )
        assert batch["text"] == ["a b", None] and batch["words"] == [[], ["c"]]
        assert batch["speaker"] == [3, None]
        assert self.plain(batch["in"]["tokens"]) == [[-100, -100], [7, -100]]
        assert self.plain(batch["in"]["weight"]) == [0.5, 1]
        assert self.to_numpy(batch["in"]["weight"]).dtype == "float32"
        assert list(lengths) == ["in"] and self.plain(lengths["in"]["tokens"]) == [0, 1]

    @pytest.mark.parametrize("side", ["left", "right"])
    @pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
    @pytest.mark.parametrize("native", [False, True])
    def test_any_side_and_axis_pad_as_numpy_does(self, side, axis, native):
        arrays = [np.moveaxis(np.arange(6.0 * n).reshape(n, 2, 3), 0, axis) for n in (3, 1, 5)]
        items = [self.collate([array])[0][0] for array in arrays] if native else arrays
        options = {"pad_side": side, "pad_axis": axis, "pad_value": -1, "pad_to_multiple": 4}
        batch, lengths = map(self.to_numpy, self.collate([*items, []], **options))
        assert lengths.tolist() == [3, 1, 5, 0] and (batch[3] == -1).all()
        for row, array in zip(batch, arrays, strict=False):
            gap, widths = 8 - array.shape[axis], [(0, 0)] * 3
            widths[axis] = (gap, 0) if side == "left" else (0, gap)
            assert np.array_equal(row, np.pad(array, widths, constant_values=-1))

    def test_each_field_has_its_own_side_and_axis(self):
        items = [
            {"mels": [[1, 2]], "prompt": [3], "n": 1},
            {"mels": [[4]], "prompt": [5, 6], "n": 2},
        ]
        batch, _ = self.collate(items, pad_axis={"mels": 1}, pad_side={"prompt": "left"})
        assert self.plain(batch["mels"]) == [[[1, 2]], [[4, 0]]]
        assert self.plain(batch["prompt"]) == [[0, 3], [5, 6]]

    def test_mixed_types_lose_nothing(self):
        batch, _ = self.collate([[1, 2], [0.5]])
        assert self.plain(batch) == [[1, 2], [0.5, 0]] and self.to_numpy(batch).dtype == "float32"

    @pytest.mark.parametrize(
        ("items", "options", "message"),
        [
            ([], {}, "no items"),
            ([np.ones((80, 3)), np.ones((80, 4))], {}, "put time first"),
            ([{"a": [1]}, {"b": [1]}], {}, r"item 1 of the batch is a dict of \['b'\]"),
            ([{"a": [1]}, {"a": None}], {}, r"item 1\['a'\] of the batch is an object"),
            ([([1], 2), ([1],)], {}, "a tuple of 1"),
            ([[[1, 2], [3]]], {}, "rows differ"),
            ([{"a": [1]}], {"pad_value": {"b": 1}}, r"names the fields \['b'\]"),
            ([np.ones(2, "uint8")], {"pad_value": -100}, "does not fit"),
            ([[1]], {"pad_value": 0.5}, "does not fit"),
            ([[1]], {"pad_value": "0"}, "must be a number"),
            ([[1]], {"pad_to_multiple": 0}, "at least 1"),
            ([[1]], {"pad_side": "both"}, "'left' or 'right'"),
            ([{"a": [1]}], {"pad_axis": 1}, r"item\['a'\] has only 1 axis"),
            ([[1]], {"pad_axis": -2}, "at least -1"),
            ([np.ones((2, 3)), np.ones(3)], {"pad_axis": -1}, r"item 1 of the batch has shape"),
        ],
    )
    def test_bad_input_names_the_cause(self, items, options, message):
        with pytest.raises((ValueError, TypeError), match=message):
            self.collate(items, **options)
