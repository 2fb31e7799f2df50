import re
import shlex
from pathlib import Path

import pytest

from tests.support import ROOT, need, run_examples, shared

PAGE = "docs/compare.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8")
SHOWN = dict(re.findall(r"^\$ batching (.*?)\n(.*?)(?=^\$ |^```)", TEXT, flags=re.S | re.M))


@pytest.mark.slow
def test_the_examples_run(run):
    need("torch")
    need("matplotlib")
    assert run_examples(PAGE)["paddings"]["auto"] <= 0.05
    for line in re.findall(r"^batching (.*)", TEXT, flags=re.M):
        command, _, target = line.partition(" > ")
        output = run(*shlex.split(command)).out
        assert output
        if target:
            Path(target).write_text(output)
    assert Path("figures.png").stat().st_size > 10_000


@pytest.mark.slow
@pytest.mark.parametrize("command", SHOWN)
def test_the_figures_are_current(run, command):
    words = [
        shared(word.replace("TABLES", "data/lengths")) if "TABLES" in word else word
        for word in command.split()
    ]
    printed, shown = run(*words).out.splitlines(), SHOWN[command].splitlines()
    assert len(shown) >= 7
    assert [line for line in shown if line not in printed] == []
