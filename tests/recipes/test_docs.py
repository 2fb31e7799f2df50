import re
import shlex

import pytest

from batching.cli import main
from tests.support import ROOT, need, run_examples

need("torch")
PAGES = [ROOT / "docs/recipes.md", ROOT / "docs/study.md", *ROOT.glob("recipes/*/README.md")]


def test_the_example_takes_steps_that_lower_the_loss():
    first, second, third = run_examples("docs/recipes.md")["losses"]
    assert first > second > third


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_have_valid_flags_and_settings(page):
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    commands = re.findall(r"^[^`|\n]*\bbatching ((?:recipe|study) \w+ --.*)", text, re.M)
    assert commands
    stored = str(ROOT / "tests/release/stored/recipes/model.npz")
    for command in commands:
        command = re.sub(r"--(job \S+|gather|list)|&$", "", command)
        words = shlex.split(re.sub(r"(?<=--init )\S+", shlex.quote(stored), command), comments=True)
        assert main([*words, "--list" if words[0] == "study" else "--show-config"]) == 0, command


def test_the_recipes_pages_link_to_what_exists():
    for page in ROOT.glob("recipes/**/README.md"):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page} links to {target}"
