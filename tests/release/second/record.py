"""Stores what release 0cf565e gives, as `tests.release.record` does for the first.

Run it with that release's `batching` first on the path, once in each environment: the one with
the trainers, and last the one with MXNet, whose NumPy 1 writes pickles that NumPy 2 also reads.
"""

import io
import json
import pickle
import re
import shutil
import tempfile
from contextlib import redirect_stdout, suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import batching
from batching.recipes.catalogue import RECIPES
from batching.recipes.commands import main
from batching.recipes.models.trained import TrainedModel
from tests.release.record import write_json
from tests.release.samplers import LENGTHS, digest
from tests.release.second import cases

STORED = Path(__file__).with_name("stored")


def record_samplers():
    plans, states, pickled = {}, {}, {}
    for name, new in cases.SAMPLERS.items():
        first = new()
        plans[name] = [digest(first.plan(epoch, all_ranks=True)) for epoch in cases.EPOCHS]
        first.seek(1, 1)
        second = new(world_size=cases.OTHER_RANKS)
        second.load_state_dict(first.state_dict())
        next(iter(second))
        resumed = new(world_size=cases.OTHER_RANKS)
        resumed.load_state_dict(second.state_dict())
        for key, sampler in (name, first), (f"{name}, on 4 ranks", resumed):
            states[key] = [sampler.state_dict(), digest(sampler.upcoming(all_ranks=True))]
        pickled |= {name: first, f"{name}, on 4 ranks": second}
    write_json(STORED / "plans.json", plans)
    write_json(STORED / "states.json", states)
    (STORED / "samplers.pickle").write_bytes(pickle.dumps(pickled, protocol=4))
    (STORED / "values.pickle").write_bytes(pickle.dumps(cases.values(), protocol=4))
    comparison = batching.compare(LENGTHS, batch_size=4, world_size=2)
    (STORED / "comparison.json").write_text(comparison.to_json() + "\n")


def record_loaders():
    states = {}
    for name, loader in cases.new_loaders().items():
        loader.set_epoch(1)
        batches = iter(loader)
        list(islice(batches, cases.BATCHES_BEFORE_SAVING))
        states[name] = loader.state_dict(), cases.as_numbers(batches)
    (STORED / "loaders.pickle").write_bytes(pickle.dumps(states, protocol=4))
    write_json(STORED / "packings.json", {name: cases.packed(name) for name in cases.PACKINGS})


def flags_of(command):
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<= )--[a-z-]*[a-z](?=[ ,\n])", printed.getvalue())))


def record_recipes():
    """A whole run's figures, and the folder of the same run stopped in its second epoch."""
    from batching.recipes.stages.train import Trainer

    folder = STORED / "recipes"
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as whole:
        assert main([*cases.RECIPE_FLAGS, "--output", whole]) == 0
        results = json.loads(Path(whole, "results.json").read_text())
    step_totals, steps = Trainer._step_totals, []

    def stopping(*arguments):
        steps.append(arguments)
        if len(steps) > results["history"][0]["steps"] + 1:
            raise KeyboardInterrupt
        return step_totals(*arguments)

    with patch.object(Trainer, "_step_totals", stopping):
        main([*cases.RECIPE_FLAGS, "--checkpoint-seconds=0", f"--output={folder}/interrupted"])
    for lock in folder.rglob("lock"):
        lock.unlink()
    (model,) = folder.glob("interrupted/train-*/model.npz")
    released = {
        "losses": [epoch["loss"] for epoch in results["history"]],
        "results": sorted(results),
        "logits": cases.logits_of(TrainedModel.load(model), "torch").round(6).tolist(),
        "flags": {command: flags_of(command) for command in ("digits", "study", "transcribe")},
        "settings": {name: config.settings() for name, config in RECIPES.items()},
    }
    write_json(folder / "released.json", released)


if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    record_samplers()
    if find_spec("torch"):
        record_loaders()
        record_recipes()
