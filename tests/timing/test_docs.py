import numpy as np
import pytest

from tests.support import need, run_examples

LENGTHS = np.random.RandomState(0).randint(20, 80, 16)


@pytest.fixture
def names(tmp_path, monkeypatch):
    need("torch")
    monkeypatch.chdir(tmp_path)
    return {
        "lengths": LENGTHS,
        "dataset": [np.ones((length, 4), np.float32) for length in LENGTHS],
        "train_step": lambda batch: batch[0].square().sum(),
    }


def test_the_performance_page(names):
    found = run_examples("docs/performance.md", **names, __name__="__main__", step_on_indices=len)
    assert found["meter"].result().steps > 0
    assert found["epoch"].simulated
    assert found["found"].budget == len(LENGTHS) * LENGTHS.max()


def test_the_feeding_page(names):
    need("lmdb")
    found = run_examples("docs/feeding.md", **names, device="cpu", labels=[[1, 2], [3]] * 8)
    assert found["cached"].usage().share == 1
    assert len(found["targets"]) == len(found["padded"])
