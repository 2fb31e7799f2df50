"""The recipe on made-up digits. It takes the GPU if there is one."""

from functools import partial

import numpy as np
import pytest

from batching.recipes.models import load_framework
from tests.gpu.support import DEVICE, torch
from tests.recipes import checks
from tests.recipes.support import TINY, results_of, run, settings

PRECISIONS = ["float32", "bfloat16", "float16"]


def gradient(**options):
    weights = checks.example_weights(checks.FULL)
    recogniser = load_framework("torch").Recogniser(weights, clip=1e9, **options)
    recogniser.step(checks.example_batch(), weight=1e-3)  # or float16's first scale overflows
    return recogniser.device.type, checks.gradient_of(recogniser)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_step_has_the_gradient_that_it_has_on_the_cpu(precision, monkeypatch):
    device, found = gradient(precision=precision)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    reference, truth = gradient()
    assert (device, reference) == (DEVICE.type, "cpu")
    tolerance = 0.01 if precision == "float32" else 0.1
    assert np.linalg.norm(found - truth) < tolerance * np.linalg.norm(truth)


@pytest.fixture(scope="module")
def losses(tmp_path_factory):
    """A function from flags to each epoch's loss, in a run that trains and decodes."""
    data = tmp_path_factory.mktemp("data")

    def losses(*flags):
        output = tmp_path_factory.mktemp("run")
        folders = "--data", data, "--output", output
        assert run("digits", *TINY, *checks.CONVOLUTIONS, *folders, *flags) == 0
        return [epoch["loss"] for epoch in results_of(output)["history"]]

    return losses


@pytest.fixture(scope="module")
def plain(losses):
    return losses()


@pytest.mark.parametrize(
    ("precision", "flags"),
    [("float32", ["--resident"]), ("bfloat16", ["--packed"]), ("float16", ["--workers", 1])],
)
def test_every_precision_and_feed_trains_alike(precision, flags, losses, plain, monkeypatch):
    # From its usual first scale, a scaler would leave out all of these few steps as overflows.
    monkeypatch.setattr(torch.amp, "GradScaler", partial(torch.amp.GradScaler, init_scale=8))
    found = losses(*settings(f"training.precision={precision}"), *flags)
    assert found == pytest.approx(plain, rel=0.01 if precision == "float32" else 0.05)
