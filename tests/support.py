"""What tests in every folder need: frameworks, shared data and the docs' examples."""

import importlib
import importlib.util
import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
PAGES = [
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/**/*.md", "recipes/**/*.md")
    for path in sorted(ROOT.glob(pattern))
]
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


def blocks(text, language="python"):
    """The examples in some Markdown, in order."""
    return re.findall(rf"^```{language}\n(.*?)^```", text, flags=re.S | re.M)


def page_text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def examples_by_heading(page):
    """The Python examples under each heading of a page such as ``docs/choosing.md``."""
    _, *parts = re.split(r"^#{2,} (.*)\n", page_text(page), flags=re.M)
    sections = zip(parts[::2], parts[1::2], strict=True)
    return {title: blocks(text) for title, text in sections}


def run_examples(page, until=None, **names):
    """Run a page's examples, or those above the heading ``until``, in one namespace; return it."""
    text = page_text(page)
    found = blocks(text[: text.index(f"\n## {until}\n")] if until else text)
    assert found, f"{page} has no Python example"
    for number, block in enumerate(found, 1):
        exec(compile(block, f"{page}, example {number}", "exec"), names)
    return names
