"""What release eb63501's recipes stored keeps opening, and their commands and imports keep working.

That release wrote ``stored/recipes``. ``interrupted`` is an output folder of `FLAGS`, stopped one
step into its second epoch; ``released.json`` has the losses of the same run without a stop.
"""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, need

need("torch")

STORED = ROOT / "tests/release/stored/recipes"
RELEASED = json.loads((STORED / "released.json").read_text())
SETTINGS = ["data.train_strings=12", "data.dev_strings=2", "data.test_strings=2", "data.longest=2"]
SETTINGS += ["features.mels=6", "model.layers=1", "model.hidden=4", "training.batch_size=4"]
FLAGS = ["digits", "--epochs=3", *(f"--set={setting}" for setting in SETTINGS)]


def run(*words):
    from batching.recipes.commands import main

    return main([str(word) for word in words])


@pytest.mark.slow
def test_a_released_run_resumes_on_its_features_and_ends_as_it_would_have(tmp_path, capsys):
    output = shutil.copytree(STORED / "interrupted", tmp_path / "run")
    assert run(*FLAGS, "--output", output) == 0
    printed = capsys.readouterr().out
    assert "features: already done" in printed
    assert "resuming after 1 epochs and 1 steps" in printed
    results = json.loads((output / "results.json").read_text())
    losses = [epoch["loss"] for epoch in results["history"]]
    assert losses == pytest.approx(RELEASED["losses"], rel=1e-4)
    assert set(RELEASED["results"]) <= set(results)


@pytest.mark.slow
def test_a_released_model_transcribes_from_the_checkout():
    audio = STORED / "speech.flac"
    command = [sys.executable, "-m", "batching", "transcribe", STORED / "model.npz", audio]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == f"{audio}\tfive nine five\n", done.stderr


@pytest.mark.parametrize("recipe", RELEASED["settings"])
def test_the_released_settings_remain_with_their_values(recipe, capsys):
    settings = RELEASED["settings"][recipe]
    flags = [recipe, "--corpus", "any", "--show-config"]
    assert run(*flags) == 0
    assert set(settings) <= set(capsys.readouterr().out.split())
    assert run(*flags, *(f"--set={setting}" for setting in settings)) == 0
