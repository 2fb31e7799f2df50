"""Stores what a release writes, for later releases to be tested against.

    python -m tests.release.record RELEASE KIND...

Run it with that release's `batching` first on the path. Record the samplers in MXNet's environment,
whose NumPy 1 writes pickles that NumPy 2 also reads, and `loader_pickles` in both environments.
"""

import gzip
import json
import os
import pickle
import re
import shutil
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from itertools import islice, product
from pathlib import Path
from unittest.mock import patch

import batching
from tests.release import FOLDER, caches, loaders, runs, samplers
from tests.release.samplers import LENGTHS, digest


def write_json(path, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def _positioned(release):
    """Each sampler after one batch of epoch 1, and after one more on four ranks."""
    for name, new in samplers.of_release(release).items():
        first, second = new(), new(world_size=4)
        first.seek(1, 1)
        second.load_state_dict(first.state_dict())
        next(iter(second))
        yield name, new, first, second


def sampler_states(folder, release):
    plans, states = {}, {}
    for name, new, first, second in _positioned(release):
        plans[name] = [digest(first.plan(epoch, all_ranks=True)) for epoch in range(3)]
        resumed = new(world_size=4)
        resumed.load_state_dict(second.state_dict())
        for key, sampler in (name, first), (f"{name}, on 4 ranks", resumed):
            states[key] = [sampler.state_dict(), digest(sampler.upcoming(all_ranks=True))]
    write_json(folder / "plans.json", plans)
    write_json(folder / "states.json", states)


def sampler_pickles(folder, release):
    pickled = {}
    for name, _, first, second in _positioned(release):
        if name not in samplers.TOO_LARGE_TO_PICKLE:
            pickled |= {name: first, f"{name}, on 4 ranks": second}
    (folder / "samplers.pickle").write_bytes(pickle.dumps(pickled, protocol=4))


def values(folder, release):
    from batching.timing import CostModel
    from tests.release import more_samplers

    (folder / "values.pickle").write_bytes(pickle.dumps(more_samplers.values(), protocol=4))
    comparison = batching.compare(LENGTHS, batch_size=4, world_size=2)
    (folder / "comparison.json").write_text(comparison.to_json() + "\n")
    model = CostModel(fixed=1, per_padded=0.5, unit="seconds", items_range=(1, 8))
    model.save(folder / "cost-model.json")


def stream_states(folder, release):
    states = {}
    for key in loaders.STATEFUL:
        loader = loaders.new_stateful(key)
        loader.set_epoch(1)
        batches = iter(loader)
        list(islice(batches, loaders.BATCHES_BEFORE_SAVING))
        states[key] = loader.state_dict(), loaders.as_numbers(batches)
    (folder / "states.pickle").write_bytes(pickle.dumps(states, protocol=4))


def loader_pickles(folder, release):
    """Every loader that the release could build, pickle and open again."""
    index = folder / "continuations.json"
    found = json.loads(index.read_text()) if index.exists() else {}
    cases = {
        f"{name}.{moment}": partial(loaders.at_moment, new, moment)
        for (name, new), moment in product(loaders.PICKLED.items(), loaders.MOMENTS)
    }
    for name, new in (cases | {"lightning.trainer": loaders.fitted_trainer}).items():
        if not find_spec(re.split("[-.]", name)[0]):
            continue
        path = folder / f"{name}.pickle.gz"
        try:
            pickled = pickle.dumps(new(), protocol=4)
            path.write_bytes(gzip.compress(pickled, mtime=0))
            found[path.name] = loaders.continuations(path)
        except Exception as error:
            path.unlink(missing_ok=True)
            print(f"{release} cannot store {path.name}: {error!r:.100}")
    write_json(index, found)


def item_cache(folder, release):
    from batching.cache import CachedDataset

    cached = CachedDataset(caches.ITEMS, folder, **caches.ITEM_OPTIONS)
    for index in range(len(cached)):
        cached[index]


def header_cache(folder, release):
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as cache:
        for name, seconds in caches.CLIP_SECONDS.items():
            caches.write_clip(Path(corpus, name), seconds)
        with patch.dict(os.environ, BATCHING_CACHE_DIR=cache):
            batching.read_corpus(corpus)
        (written,) = Path(cache).glob("*.json")
        text = written.read_text().replace(corpus, caches.PLACEHOLDER)
    (folder / "headers.json").write_text(text + "\n")


def recipes(folder, release):
    """A finished run; and a run stopped in its second epoch, with the unbroken run's figures."""
    from batching.cli import main
    from batching.recipes.catalogue import RECIPES
    from batching.recipes.models.trained import TrainedModel
    from batching.recipes.stages.train import Trainer

    assert main(["recipe", *runs.FINISHED, f"--output={folder}/finished"]) == 0
    command = ["recipe", *runs.INTERRUPTED[release]]
    with tempfile.TemporaryDirectory() as whole:
        assert main([*command, "--output", whole]) == 0
        results = json.loads(Path(whole, "results.json").read_text())
    step_totals, steps = Trainer._step_totals, []

    def stopping(*arguments):
        steps.append(arguments)
        if len(steps) > results["history"][0]["steps"] + 1:
            raise KeyboardInterrupt
        return step_totals(*arguments)

    with patch.object(Trainer, "_step_totals", stopping):
        main([*command, "--checkpoint-seconds=0", f"--output={folder}/interrupted"])
    for lock in folder.rglob("lock"):
        lock.unlink()
    (model,) = folder.glob("interrupted/train-*/model.npz")
    released = {
        "losses": [epoch["loss"] for epoch in results["history"]],
        "results": sorted(results),
        "logits": runs.logits_of(TrainedModel.load(model), "torch").round(6).tolist(),
        "settings": {name: config.settings() for name, config in RECIPES.items()},
    }
    write_json(folder / "released.json", released)


if __name__ == "__main__":
    release, *kinds = sys.argv[1:]
    for kind in kinds:
        folder = FOLDER / release / kind
        if kind != "loader_pickles":
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        globals()[kind](folder, release)
