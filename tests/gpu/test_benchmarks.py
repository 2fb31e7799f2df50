"""On a GPU these print their tables. On the CPU they only show that the scripts still run."""

import sys
from importlib import import_module

import pytest

from tests.gpu.support import DEVICE, ON_GPU

# Each one's arguments, those that shrink it for the CPU, and the rows that it then prints.
BENCHMARKS = {
    "rnn": (f"--device={DEVICE} --threads=1", "--items=2 --hidden=4 --batches=1 --layer=LSTM", 1),
    "by_length": (f"--device={DEVICE}", "--items=2 --width=4 --blocks=1 --batches=1", 1),
    "resident": (f"--device={DEVICE}", "--utterances=16", 5),
    "epoch_time": ("--strategy=auto", "--utterances=8 --batch-size=4 --hidden=4 --rounds=1", 2),
}


@pytest.mark.filterwarnings("ignore:max_padding")
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_prints_its_table(name, monkeypatch, capsys):
    arguments, small, rows = BENCHMARKS[name]
    words = arguments.split() if ON_GPU else f"{arguments} {small}".split()
    monkeypatch.setattr(sys, "argv", [name, "chime4", *words])
    import_module(f"benchmarks.{name}").main()
    printed = capsys.readouterr().out
    assert printed.count("\n|") >= rows + 1
    if ON_GPU:
        with capsys.disabled():
            print(f"\n\npython -m benchmarks.{name} chime4 {arguments}\n{printed}")
