import subprocess

import numpy as np
import pytest

from recipes.frameworks import load_framework
from tests.recipes import checks
from tests.support import ROOT, need

pytestmark = [pytest.mark.mxnet, pytest.mark.filterwarnings("ignore:Please import `csr_matrix`")]
need("mxnet")


class TestMxnet(checks.FrameworkChecks):
    framework = "mxnet"


def test_the_same_weights_give_the_losses_and_gradients_of_pytorch(tmp_path):
    python = ROOT / ".venv/bin/python"
    if not python.exists():
        pytest.skip("there is no .venv with PyTorch")
    code = (
        "import sys, numpy; from tests.recipes.checks import trajectory;"
        "numpy.savez(sys.argv[1], **trajectory('torch'))"
    )
    subprocess.run([python, "-c", code, tmp_path / "torch.npz"], cwd=ROOT, check=True)
    ours, theirs = checks.trajectory("mxnet"), dict(np.load(tmp_path / "torch.npz"))
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-3, atol=1e-5, err_msg=name)


def test_the_benchmarks_baseline_computes_the_recipes_loss():
    from benchmarks.mxnet_bucketing import bucket_batches, bucketing_step

    weights, batch = checks.example_weights(), checks.example_batch()
    expected = load_framework("mxnet").Recogniser(weights).losses(batch).sum()
    assert bucketing_step(weights, 30, 4)(batch) == pytest.approx(expected, rel=1e-4)
    batches = bucket_batches(np.array([3, 9, 4, 8]), [5, 10], batch_size=2)
    assert sorted((sorted(items), width) for items, width in batches) == [([0, 2], 5), ([1, 3], 10)]
