"""Stores what a release gives, for later releases to be tested against.

Run it with that release's `batching` first on the path, once in each environment: the one with
the trainers, and last the one with MXNet, whose NumPy 1 writes pickles that NumPy 2 also reads.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np

from batching.cache import CachedDataset
from batching.timing import CostModel
from tests.release.samplers import SAMPLERS, TOO_LARGE_TO_PICKLE, digest

STORED = Path(__file__).with_name("stored")


def write_json(path, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_samplers():
    states, pickled = {}, {}
    for name, new in (SAMPLERS | TOO_LARGE_TO_PICKLE).items():
        first, second = new(), new(world_size=4)
        first.seek(1, 1)
        second.load_state_dict(first.state_dict())
        next(iter(second))
        resumed = new(world_size=4)
        resumed.load_state_dict(second.state_dict())
        for key, sampler in (name, first), (f"{name}, on 4 ranks", resumed):
            states[key] = [sampler.state_dict(), digest(sampler.upcoming(all_ranks=True))]
        if name in SAMPLERS:
            pickled |= {name: first, f"{name}, on 4 ranks": second}
    write_json(STORED / "states.json", states)
    (STORED / "samplers.pickle").write_bytes(pickle.dumps(pickled, protocol=4))


def record_cache():
    shutil.rmtree(STORED / "cache", ignore_errors=True)
    items = [{"audio": np.arange(n, dtype="float32"), "text": f"item {n}"} for n in range(4)]
    cached = CachedDataset(items, STORED / "cache", key="released", max_bytes=10_000)
    assert len([cached[index] for index in range(4)]) == 4


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    record_samplers()
    record_cache()
    model = CostModel(fixed=1, per_padded=0.5, unit="seconds", items_range=(1, 8))
    model.save(STORED / "cost-model.json")
