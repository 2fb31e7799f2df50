"""Loaders that 0cf565e pickled whole. Running this file with that release stores them."""

import pickle
from pathlib import Path

import pytest

import batching
from tests.support import need

STORED = Path(__file__).parent / "second/stored/whole-loaders.pickle"
LENGTHS = list(range(1, 21))


def new_loaders():
    adapter = need("batching.torch")
    items = [[length] * length for length in LENGTHS]
    loaders = []
    for kind in adapter.Loader, adapter.StatefulLoader:
        sampler = batching.RandomBatchSampler(LENGTHS, budget=batching.Budget(48, 4))
        sampler.seek(1, 2)
        loaders.append(kind(items, sampler, counts=LENGTHS))
    return loaders


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:'set_vital' is deprecated")
def test_a_pickled_loader_goes_on():
    need("torchdata")
    for old, new in zip(pickle.loads(STORED.read_bytes()), new_loaders(), strict=True):
        again = pickle.loads(pickle.dumps(old))
        passes = [[(b.tolist(), each.weight) for b, _ in each] for each in (old, again, new)]
        assert type(old) is type(new) and passes[0] == passes[1] == passes[2] != []


if __name__ == "__main__":
    STORED.write_bytes(pickle.dumps(new_loaders(), protocol=4))
