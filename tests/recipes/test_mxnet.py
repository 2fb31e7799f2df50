import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from batching.recipes.files import read_arrays
from batching.recipes.models import load_framework
from tests.recipes import checks
from tests.recipes.support import TINY, results_of, run, settings, step_log
from tests.support import ROOT, need

pytestmark = [pytest.mark.mxnet, pytest.mark.filterwarnings("ignore:Please import `csr_matrix`")]
need("mxnet")


class TestMxnet(checks.FrameworkChecks):
    framework = "mxnet"


@pytest.mark.slow
def test_the_same_weights_give_the_losses_and_gradients_of_pytorch(tmp_path):
    python = ROOT / ".venv/bin/python"
    if not python.exists():
        pytest.skip("there is no .venv with PyTorch")
    code = (
        "import sys, numpy; from tests.recipes.checks import trajectories;"
        "numpy.savez(sys.argv[1], **trajectories('torch'))"
    )
    subprocess.run([python, "-c", code, tmp_path / "torch.npz"], cwd=ROOT, check=True)
    ours, theirs = checks.trajectories("mxnet"), dict(np.load(tmp_path / "torch.npz"))
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-3, atol=1e-5, err_msg=name)


def test_a_step_keeps_to_the_recognisers_device(monkeypatch):
    """A second CPU context stands in for a GPU: weights exist only in their own context."""
    import mxnet as mx

    expected = load_framework("mxnet").Recogniser(checks.example_weights(checks.FULL))
    monkeypatch.setattr(mx.context, "num_gpus", lambda: 1)
    monkeypatch.setattr(mx, "gpu", lambda number: mx.cpu(number + 1))
    recogniser = load_framework("mxnet").Recogniser(checks.example_weights(checks.FULL))
    recogniser.load_state(recogniser.state())
    assert recogniser.network.named["output.weight"].list_ctx() == [mx.cpu(1)]
    for _ in range(2):
        batch = checks.example_batch()
        assert recogniser.step(batch) == pytest.approx(expected.step(batch))


@pytest.mark.slow
def test_two_dist_sync_workers_train_like_one(tmp_path):
    flags = ["digits", *TINY, *checks.CONVOLUTIONS, "--framework", "mxnet"]
    flags += [*settings("training.batch_size=2"), "--data", tmp_path / "data"]
    one = ["--strategy", "random+ranks=2", "--accumulate", 4, "--output", tmp_path / "one"]
    assert run(*flags, *one) == 0
    two = [*flags, "--strategy", "random", "--accumulate", 2, "--output", tmp_path / "two"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    cluster = {"PS_ROOT_URI": "127.0.0.1", "NODE_HOST": "127.0.0.1", "PS_ROOT_PORT": port}
    cluster |= {"NUM_SERVER": 1, "NUM_WORKER": 2}
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "batching", "recipe", *map(str, two)],
            cwd=ROOT,
            env=os.environ | {f"DMLC_{k}": str(v) for k, v in (cluster | {"ROLE": role}).items()},
            stdout=subprocess.PIPE,
            text=True,
        )
        for role in ("worker", "worker", "server", "scheduler")
    ]
    try:
        printed = "".join(process.communicate(timeout=120)[0] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * 4
    assert printed.count("word error rate") == 1
    assert results_of(tmp_path / "two")["world_size"] == 2
    for ours, theirs in zip(step_log(tmp_path / "one"), step_log(tmp_path / "two"), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
    weights = [read_arrays(tmp_path / name / "model.npz", 3)[1] for name in ("one", "two")]
    for name, values in weights[0].items():
        np.testing.assert_allclose(weights[1][name], values, atol=1e-4, err_msg=name)


def test_the_benchmarks_baseline_computes_the_recipes_loss():
    from benchmarks.mxnet_bucketing import bucket_batches, bucketing_step

    weights, batch = checks.example_weights(), checks.example_batch()
    expected = load_framework("mxnet").Recogniser(weights).losses(batch).sum()
    assert bucketing_step(weights, 30, 4)(batch) == pytest.approx(expected, rel=1e-4)
    batches = bucket_batches(np.array([3, 9, 4, 8]), [5, 10], batch_size=2)
    assert sorted((sorted(items), width) for items, width in batches) == [([0, 2], 5), ([1, 3], 10)]
