import re
import shlex

import pytest

from tests.recipes.support import run
from tests.support import ROOT, need, run_examples

need("torch")


def test_the_example_takes_steps_that_lower_the_loss():
    first, second, third = run_examples("docs/recipes.md")["losses"]
    assert first > second > third


@pytest.mark.parametrize("page", ["docs/recipes.md", "docs/study.md"])
def test_the_commands_have_valid_flags_and_settings(page):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", " ")
    commands = re.findall(r"^(?:python|torchrun .*) -m recipes (?!transcribe)(.*)", text, re.M)
    assert len(commands) > 2
    for command in commands:
        words = shlex.split(re.sub(r"--(job \S+|gather|list)", "", command), comments=True)
        assert run(*words, "--list" if words[0] == "study" else "--show-config") == 0
