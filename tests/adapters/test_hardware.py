"""The same steps on any hardware, in Lightning, Accelerate and Transformers."""

import os
import subprocess
import sys

import pytest

from tests.adapters.support import LENGTHS, flat
from tests.support import ROOT, need


@pytest.mark.slow
def test_the_weights_depend_on_neither_processes_nor_accumulation_nor_a_kill(tmp_path):
    torch = need("torch")
    for module in "lightning", "accelerate", "transformers":
        need(module)
    command = [sys.executable, "-m", "tests.adapters.hardware_runs", tmp_path]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-6000:]
    assert len(list(tmp_path.iterdir())) == (2 if torch.__version__ < "2.6" else 3)
    for trainer in tmp_path.iterdir():
        wanted = torch.load(trainer / "whole steps" / "weights0.pt")
        for run in trainer.iterdir():
            seen = [batch for file in run.glob("*.seen") for batch in torch.load(file)]
            assert flat(seen) == sorted([*range(len(LENGTHS))] * 2), run
            for file in run.glob("weights*.pt"):
                difference = (torch.load(file) - wanted).abs().max()
                # Another sampler makes other steps, which shows that the weights can differ.
                assert difference > 1e-4 if run.name == "budget" else difference < 1e-9, file
