"""The recipes' output folders and models."""

import json
import shutil

import numpy as np
import pytest

from batching.cli import main
from tests.release import FOLDER, RELEASES, releases_with, runs, stored_json
from tests.support import need

pytestmark = pytest.mark.slow


def released(release):
    return stored_json(release, "recipes/released.json")


def recipe(*words):
    need("torch")
    return main(["recipe", *map(str, words)])


@pytest.mark.parametrize("release", RELEASES)
def test_a_stopped_run_resumes_and_ends_as_it_would_have(release, tmp_path, capsys):
    output = shutil.copytree(FOLDER / release / "recipes/interrupted", tmp_path / "run")
    logged = "".join(path.read_text() for path in output.glob("train-*/steps.jsonl"))
    assert recipe(*runs.INTERRUPTED[release], "--output", output) == 0
    printed = capsys.readouterr().out
    assert "features: already done" in printed
    assert "resuming after 1 epochs and 1 steps" in printed
    results = json.loads((output / "results.json").read_text())
    losses = [epoch["loss"] for epoch in results["history"]]
    assert losses == pytest.approx(released(release)["losses"], rel=1e-4)
    assert set(released(release)["results"]) <= set(results)
    if logged:
        log = (output / "steps.jsonl").read_text()
        assert log.startswith(logged)
        assert len(log.splitlines()) == sum(epoch["steps"] for epoch in results["history"])

    # The first releases named a model after its test set too. It serves for another all the same.
    command = [*runs.INTERRUPTED[release], "--output", output]
    assert recipe(*command, "--set=data.test_strings=5") == 0
    assert "train: already done" in capsys.readouterr().out
    assert recipe(*command, "--set=data.longest=3") == 0
    assert "train: already done" not in capsys.readouterr().out


@pytest.mark.parametrize("release", releases_with("recipes/finished"))
def test_a_finished_run_is_found_and_decoded_as_it_was(release, tmp_path, capsys):
    stored = FOLDER / release / "recipes/finished"
    output = shutil.copytree(stored, tmp_path / "run")
    assert recipe(*runs.FINISHED, "--output", output) == 0
    printed = capsys.readouterr().out
    assert "train: already done" in printed
    assert "score: already done" in printed

    for stage in [*output.glob("decode-*"), *output.glob("score-*")]:
        shutil.rmtree(stage)
    assert recipe(*runs.FINISHED, "--output", output) == 0
    before, after = (json.loads((each / "results.json").read_text()) for each in (stored, output))
    for key in ("strategy", "wer", "dev_wer", "history"):
        assert after[key] == before[key]


def test_the_first_releases_model_transcribes(capsys):
    need("torch")
    folder = FOLDER / "eb63501/recipes"
    audio = folder / "speech.flac"
    assert main(["transcribe", str(folder / "model.npz"), str(audio)]) == 0
    assert capsys.readouterr().out == f"{audio}\tfive nine five\n"


def check_model_scores(release, framework):
    need(framework)
    (path,) = (FOLDER / release).glob("recipes/interrupted/train-*/model.npz")
    model = need("batching.recipes.models.trained").TrainedModel.load(path)
    scores = runs.logits_of(model, framework)
    np.testing.assert_allclose(scores, released(release)["logits"], atol=2e-5)


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_model_gives_the_released_scores(release):
    check_model_scores(release, "torch")


@pytest.mark.parametrize("release", RELEASES[1:])
def test_the_settings_that_name_stored_folders_keep_their_values(release):
    recipes = need("batching.recipes.catalogue").RECIPES
    for name, settings in released(release)["settings"].items():
        present = recipes[name].settings()
        assert {key: present[key] for key in settings} == settings, name
