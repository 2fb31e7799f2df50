"""``--model FILE.py:CLASS``. `checks.py` has what holds in both frameworks."""

import shutil

import numpy as np
import pytest

from batching.recipes.models import load_framework
from batching.recipes.models.own import NetworkClass
from tests.recipes.support import TINY_DATA, results_of, run, settings, tiny_an4
from tests.support import ROOT, need

need("torch")
NETWORKS = ROOT / "tests/recipes/networks/torch_network.py"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("TimeFirst", [], "scores of shape (3, frames, 11) and lengths of shape (3,), got (96, 3"),
        ("NoLengths", [], "got (3, 96, 11)"),
        ("InputLengths", [], "gives 96 frames and the lengths [192, 144, 96]"),
        ("Absent", [], "has no class Absent"),
        ("", [], "takes FILE.py:CLASS"),
        ("Halving", ["--packed"], "leave out --packed"),
        ("Halving", settings("model.layers=2"), "is for the built-in network"),
    ],
)
def test_a_mistake_is_refused_before_training(name, flags, message, tmp_path, capsys):
    flags = [*TINY_DATA, *flags, "--model", f"{NETWORKS}:{name}", "--output", tmp_path]
    assert run("digits", *flags) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert "epoch" not in printed.out


def test_utterances_with_too_few_output_frames_are_left_out(tmp_path):
    flags = [*TINY_DATA, "--epochs", 1, "--model", f"{NETWORKS}:Coarse", "--output", tmp_path]
    assert run("digits", *flags) == 0
    assert 0 < results_of(tmp_path)["too_short"] < 16


def test_it_is_searched_scored_and_started_from_and_an_edit_trains_anew(tmp_path, capsys):
    need("flashlight.lib.text")
    tiny_an4(tmp_path / "an4")
    file, output = shutil.copy(NETWORKS, tmp_path / "mine.py"), tmp_path / "out"
    model = ["--model", f"{file}:Halving"]
    flags = ["an4-small", "--corpus", tmp_path / "an4", "--epochs", 1, "--output", output]
    flags += settings("data.check_counts=false", "data.dev_speakers=1", "model.stack=1")
    assert run(*flags, *model) == 0
    assert results_of(output)["search"]["beam"] == 50
    assert results_of(output)["settings"]["model.network"] == "mine.py:Halving"
    assert run("score", output, tmp_path / "an4/wav", *model) == 0
    assert "test: +0.00 points" in capsys.readouterr().out
    assert run("score", output, tmp_path / "an4/wav") == 1
    assert run(*flags, "--init", output) == 1
    assert capsys.readouterr().err.count("give --model") == 2
    assert run(*flags, *model, "--init", output) == 0

    file.write_text(file.read_text().replace("(1, 1)", "(1, 2)"))
    assert run("score", output, tmp_path / "an4/wav", *model) == 1
    assert "is not the network that was trained" in capsys.readouterr().err
    assert run(*flags, *model) == 0
    assert "train: already done" not in capsys.readouterr().out


@pytest.mark.parametrize("example", ["gru_network.py:Gru", "conformer_network.py:Conformer"])
def test_an_examples_output_does_not_depend_on_its_batch(example):
    framework = load_framework("torch")
    own = framework.Own(NetworkClass.parse(f"{ROOT}/examples/{example}"), 8, 5)
    recogniser, frames = framework.Recogniser(own), np.array([300, 7, 290, 12])
    features = np.random.RandomState(0).standard_normal((4, 300, 8)).astype("float32")
    together = recogniser.logits(features, frames)
    for row, count in enumerate(frames):
        alone = recogniser.logits(features[row : row + 1, :count], frames[row : row + 1])
        np.testing.assert_allclose(together[row, :count], alone[0], atol=1e-4)
