"""What eb63501 stored opens whole. `record.py` wrote the files."""

import json
import pickle
import shutil
from pathlib import Path

import pytest

from batching.timing import CostModel
from tests.release.samplers import SAMPLERS, TOO_LARGE_TO_PICKLE, digest
from tests.support import need

pytestmark = pytest.mark.filterwarnings("ignore:max_padding")
STORED = Path(__file__).with_name("stored")
STATES = json.loads((STORED / "states.json").read_text())


def new(key):
    name, _, ranks = key.partition(", ")
    return (SAMPLERS | TOO_LARGE_TO_PICKLE)[name](**({"world_size": 4} if ranks else {}))


@pytest.mark.slow
@pytest.mark.parametrize("key", STATES)
def test_a_state_finishes_its_epoch_on_the_released_batches(key):
    state, rest = STATES[key]
    sampler, again = new(key), new(key)
    sampler.load_state_dict(state)
    assert digest(sampler.upcoming(all_ranks=True)) == rest
    batches = iter(sampler)
    expected = [next(batches)]
    again.load_state_dict(json.loads(json.dumps(sampler.state_dict())))
    assert list(again) == list(batches) and expected
    assert list(again) == list(sampler) == new(key).plan(2)


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_pickled_sampler_goes_on(name):
    samplers = pickle.loads((STORED / "samplers.pickle").read_bytes())
    assert digest(samplers[name].upcoming(all_ranks=True)) == STATES[name][1]
    for key in name, f"{name}, on 4 ranks":
        resumed = new(key)
        resumed.load_state_dict(samplers[key].state_dict())
        assert digest(resumed.upcoming(all_ranks=True)) == STATES[key][1]
        assert samplers[key].plan(3) == resumed.plan(3)


def test_a_cache_is_read(tmp_path):
    need("lmdb")
    from batching.cache import CachedDataset

    shutil.copytree(STORED / "cache", tmp_path / "cache")
    cached = CachedDataset([None] * 4, tmp_path / "cache", key="released", max_bytes=10_000)
    assert [cached[n]["text"] for n in range(4)] == [f"item {n}" for n in range(4)]
    assert cached[3]["audio"].tolist() == [0, 1, 2]


def test_a_cost_model_is_read():
    model = CostModel.load(STORED / "cost-model.json")
    assert model == CostModel(fixed=1, per_padded=0.5, unit="seconds", items_range=(1, 8))
