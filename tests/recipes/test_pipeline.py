import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from filelock import FileLock

from batching.recipes.config import Training
from batching.recipes.files import read_arrays, replacing, write_arrays
from batching.recipes.models import load_framework
from batching.recipes.stages.stage import Stage
from batching.recipes.stages.train import Trainer, learning_rate
from tests.recipes.support import TINY, results_of, run, settings, step_log
from tests.support import need

need("torch")


@pytest.mark.slow
def test_a_changed_setting_redoes_what_depends_on_it_and_nothing_else(tmp_path, capsys):
    def done(*flags):
        assert run("digits", *TINY, "--output", tmp_path, *flags) == 0
        return re.findall(r"(\S+): already done", capsys.readouterr().out)

    assert done() == []
    first = results_of(tmp_path)
    all_needed = ["prepare", "features", "train", "decode", "score"]
    assert done("--workers", 2) == all_needed
    assert done("--strategy", "random") == ["prepare", "training-features", "features"]
    assert results_of(tmp_path)["strategy"] == "random"
    assert done(*settings("features.mels=12")) == ["prepare"]
    assert done(*settings("data.lowest_snr=-5")) == []
    assert done(*settings("data.test_strings=5")) == ["train"]
    assert done(*settings("data.test_strings=6"), "--seed", 1) == ["training-features"]
    assert done() == all_needed
    assert results_of(tmp_path) == first


@pytest.mark.parametrize(("flags", "epoch"), [([], 2), (settings("training.keep=last"), 3)])
def test_the_model_is_that_of_the_best_epoch_on_dev_or_the_last(
    tmp_path, monkeypatch, flags, epoch
):
    errors, weights = iter([0.5, 0.2, 0.4]), []

    def dev_wer(trainer):
        weights.append(trainer.recogniser.weights()["output.weight"])
        return next(errors)

    monkeypatch.setattr(Trainer, "_dev_wer", dev_wer)
    assert run("digits", *TINY, *flags, "--epochs", 3, "--output", tmp_path) == 0
    assert results_of(tmp_path)["best_epoch"] == epoch
    kept = read_arrays(tmp_path / "model.npz", 3)[1]["output.weight"]
    assert [n for n, each in enumerate(weights, 1) if np.array_equal(kept, each)] == [epoch]


def test_a_diverged_run_stops_and_names_its_batch(tmp_path, capsys):
    assert run("digits", *TINY, *settings("training.learning_rate=1e38"), "--output", tmp_path) == 1
    assert re.search(r"the loss is \w+ in epoch 1, on train-\d+", capsys.readouterr().err)


def test_the_learning_rate_rises_and_falls():
    training = Training(learning_rate=2, warmup=0.2)
    rates = [learning_rate(training, done) for done in (0.1, 0.2, 0.6, 1)]
    assert rates == pytest.approx([1, 2, 1, 0])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["digits", "--strategy", "alternate"], "alternated"),
        (["digits", "--set", "model.layer=3"], "model.layers"),
        (["digits", "--set", "model.layers=0"], "model.layers must be above 0"),
        (["digits", "--set", "model.layers=two"], "a whole number"),
        (["digits", "--budget", "nan"], "training.budget cannot be nan"),
        (["digits", "--set", "data.noise=pink"], "white, coloured, babble"),
        (["digits", "--set", "training.framework=jax"], "torch, mxnet"),
        (["digits", "--resident", "--workers", "1"], "--resident"),
        (["digits", "--corpus", "absent"], "absent does not exist"),
        (["digits-hard"], "needs --corpus"),
        (["chime4"], "needs --corpus"),
        (["an4"], "needs --corpus"),
        (["digits", "--set", "augment.speeds=0.9,fast"], "such as 0.9,1,1.1"),
        (["digits", "--set", "training.precision=half"], "bfloat16"),
        (["digits", "--framework", "mxnet", "--set", "training.precision=float16"], "needs --fra"),
        (["digits", "--lm", "absent.arpa"], "absent.arpa"),
        (["digits", "--lm-weight", "2"], "needs beam search"),
        (["digits", "--init", "absent"], "absent"),
        (["digits", "--strategy", "auto+wide"], "+spread, +packed or +ranks=N"),
        (["digits", "--strategy", "steps"], "needs --step-size"),
        (["digits", "--strategy", "auto+ranks=4", "--accumulate", "6"], "not a multiple"),
        (["digits", "--strategy", "random", "--step-size", "40"], "is not 1 rank(s) times 2"),
        (["digits", "--strategy", "auto", "--step-size", "32", "--budget", "9"], "vary in size"),
        (["digits", "--seed", "-1"], "seed must be 0 or more"),
        (["digits", "--seed", "1", "--set", "training.seed=2"], "contradict"),
        (["digits", "--beam", "5", "--set", "decoding.beam=6"], "contradict"),
        (["digits", "--strategy", "auto", "--set", "training.strategy=sorted"], "contradict"),
        (["digits", "--cache-bytes", "5"], "needs --cache"),
        (["digits", "--set", "decoding.order=4"], "estimates without --lm"),
        (["digits", "--find-budget", "9", "--packed"], "leave out --packed"),
        (["digits", "--calibrate", "a", "--until", "train"], "leave out --until"),
        (["digits", "--calibrate", "a", "--workers", "1"], "leave out --workers"),
        (["custom", *settings("data.dev=a", "data.test=b", "data.held_out=0.1")], "no effect"),
        (["study", "digits", "--set", "training.strategy=sorted"], "from --strategy"),
        (["score", "absent", "audio"], "not the output folder of a finished run"),
        (["study", "digits", "--step-size", "32"], "needs --accumulate"),
        (["transcribe", "absent", "a.wav"], "absent"),
        (["study", "digits", "--job", "21"], "from 0 to 17"),
        (["study", "digits", "--gather"], "no finished run"),
        (["study", "digits", "--target-wer", "10"], "a fraction"),
    ],
)
def test_a_mistake_is_one_line_before_any_work(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    assert run(*words) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_two_jobs_do_not_train_in_one_folder(tmp_path):
    stage = Stage(tmp_path, "train", {})
    with FileLock(stage.folder / "lock"), pytest.raises(ValueError, match="another process"):
        stage.run(print, print, wait=False)
    assert not stage.done


@pytest.mark.slow
def test_two_strategies_at_once_in_one_output_keep_both_results(tmp_path):
    flags = ["digits", *TINY, "--output", tmp_path]
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run, *flags, "--strategy", name) for name in ("random", "sorted")]
    assert [each.result() for each in runs] == [0, 0]
    folders = {results_of(p.parent)["strategy"]: p.parent for p in tmp_path.glob("runs/*/res*")}
    assert set(folders) == {"random", "sorted"}
    for path in folders[results_of(tmp_path)["strategy"]].iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "checkpoint.npz"
    write_arrays(path, {"epoch": 1}, {})
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert read_arrays(path) == ({"epoch": 1}, {})
    assert list(tmp_path.iterdir()) == [path]


def test_files_of_another_version_or_kind_are_refused(tmp_path, capsys):
    path = tmp_path / "model.npz"
    for write, message in (
        (lambda: np.savez(path, header=json.dumps({"version": 4})), "format version 4"),
        (lambda: path.write_text("text"), "damaged"),
        (lambda: write_arrays(path, {}, {}), "not a trained model"),
    ):
        write()
        assert run("transcribe", tmp_path, "a.wav") == 1
        assert message in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
def test_a_full_disk_names_the_file(tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**8, limits[1]))
    try:
        with pytest.raises(OSError) as failure, replacing(tmp_path / "train.f16") as file:
            file.seek(10**8)
            file.write(b"more")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(tmp_path / "train.f16")
    assert not list(tmp_path.iterdir())


def test_transcripts_past_the_losss_limit_are_refused_before_training(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(load_framework("torch").Recogniser, "max_labels", 3)
    assert run("digits", *TINY, "--output", tmp_path) == 1
    assert re.search(r"more than the 3 labels .* first train-\S+ with 4", capsys.readouterr().err)


@pytest.mark.parametrize("name", ["results.json", "model.npz", "errors.txt"])
def test_a_file_of_the_users_stops_the_run_before_any_work(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert run("digits", *TINY, "--output", tmp_path) == 1
    assert f"{name} is not as a run wrote it" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_study_and_a_calibration_keep_the_users_files_too(tmp_path):
    mine = tmp_path / "study.md"
    mine.write_text("mine")
    assert run("study", "digits", *TINY, "--output", tmp_path) == 1
    assert run("digits", *TINY, "--calibrate", mine, "--output", tmp_path) == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_short_run_says_so_and_logs_the_steps_that_overflow(tmp_path, capsys):
    assert run("digits", *TINY, *settings("training.precision=float16"), "--output", tmp_path) == 0
    assert "has hardly learnt in 8 steps" in capsys.readouterr().out
    taken = read_arrays(next(tmp_path.glob("train-*/checkpoint.npz")))[1]["steps"]
    skipped = [step for step in step_log(tmp_path) if step.get("skipped")]
    assert 0 < len(skipped) == 8 - taken
