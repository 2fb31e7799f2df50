"""What tests in every folder need: frameworks, shared data and the docs' examples."""

import importlib
import importlib.util
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
TABLES = {
    "chime4": "chime4.tsv",
    "librispeech": "librispeech-train-clean-100.tsv",
    "ami": "ami-train.tsv",
}


def need(module):
    """Import a framework. Without it, skip; in CI, fail."""
    if os.environ.get("CI"):
        return importlib.import_module(module)
    return pytest.importorskip(module, reason=f"{module} is not installed in this environment")


def shared(path):
    """A file of the shared material; skips when that is absent."""
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


def referee():
    """The independent definitions of the metrics."""
    spec = importlib.util.spec_from_file_location("referee", shared("referee.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def real_lengths(name, column="duration"):
    return referee().read_column(shared(f"data/lengths/{TABLES[name]}"), column)


def python_blocks(page):
    """The Python examples of a page such as ``docs/meter.md``, in order."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(r"^```python\n(.*?)^```", text, flags=re.S | re.M)


def run_examples(page, **names):
    """Run a page's examples in one namespace that starts with ``names``, and return it."""
    blocks = python_blocks(page)
    assert blocks, f"{page} has no Python example"
    for number, block in enumerate(blocks, 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)
    return names
