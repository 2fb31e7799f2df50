"""What release 0cf565e's recipes stored keeps opening, and their flags and settings remain."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.release.second import cases
from tests.support import need

STORED = Path(__file__).with_name("stored") / "recipes"
RELEASED = json.loads((STORED / "released.json").read_text())
pytestmark = pytest.mark.slow


def run(*words):
    return need("batching.recipes.commands").main([str(word) for word in words])


def test_a_released_run_resumes_and_ends_as_it_would_have(tmp_path, capsys):
    need("torch")
    output = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    (stored_log,) = output.glob("train-*/steps.jsonl")
    logged = stored_log.read_text()
    assert run(*cases.RECIPE_FLAGS, "--output", output) == 0
    assert "resuming after 1 epochs and 1 steps" in capsys.readouterr().out
    results = json.loads((output / "results.json").read_text())
    losses = [epoch["loss"] for epoch in results["history"]]
    assert losses == pytest.approx(RELEASED["losses"], rel=1e-4)
    assert set(RELEASED["results"]) <= set(results)
    log = (output / "steps.jsonl").read_text()
    assert logged and log.startswith(logged)
    assert len(log.splitlines()) == sum(epoch["steps"] for epoch in results["history"])

    # That release named a model after its test set too. It serves for another all the same.
    assert run(*cases.RECIPE_FLAGS, "--set=data.test_strings=5", "--output", output) == 0
    assert "train: already done" in capsys.readouterr().out
    assert run(*cases.RECIPE_FLAGS, "--set=data.longest=3", "--output", output) == 0
    assert "train: already done" not in capsys.readouterr().out


def check_model_scores(framework):
    need(framework)
    (path,) = STORED.glob("interrupted/train-*/model.npz")
    model = need("batching.recipes.models.trained").TrainedModel.load(path)
    np.testing.assert_allclose(cases.logits_of(model, framework), RELEASED["logits"], atol=2e-5)


def test_a_released_model_gives_the_released_scores():
    check_model_scores("torch")


@pytest.mark.parametrize("recipe", RELEASED["settings"])
def test_the_released_settings_remain_with_their_values(recipe):
    released = RELEASED["settings"][recipe]
    present = need("batching.recipes.catalogue").RECIPES[recipe].settings()
    assert {key: present[key] for key in released} == released
