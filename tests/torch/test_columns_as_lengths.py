"""Lengths as the frameworks hold them."""

import pytest

import batching
from tests.support import need

LENGTHS = [3, 0, 9, 1]


def containers():
    torch, pandas, arrow, datasets = map(need, ["torch", "pandas", "pyarrow", "datasets"])
    yield torch.tensor(LENGTHS)
    yield torch.tensor(LENGTHS, dtype=torch.bfloat16, requires_grad=True)
    yield pandas.Series(LENGTHS, index=[7, 5, 3, 1], dtype="Int64")
    yield arrow.chunked_array([LENGTHS[:1], LENGTHS[1:]])
    yield datasets.Dataset.from_dict({"length": LENGTHS[::-1]}).select([3, 2, 1, 0])["length"]
    yield datasets.Dataset.from_dict({"audio": [{"n": n} for n in LENGTHS]})["audio"]["n"]


def test_columns_keep_their_values_and_order():
    for column in containers():
        assert batching.RandomBatchSampler(column, batch_size=2).lengths.tolist() == LENGTHS


def test_a_null_is_named():
    for column in need("pyarrow").array([1, None]), need("pandas").Series([1, None], dtype="Int64"):
        with pytest.raises((ValueError, TypeError), match=r"lengths\[1\]"):
            batching.RandomBatchSampler(column, batch_size=2)
