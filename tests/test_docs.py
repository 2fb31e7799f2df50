"""The examples of the README, of the core's pages and of its docstrings; and every link."""

import doctest
import re

import pytest

from tests.support import ROOT, need, run_examples


@pytest.mark.slow
@pytest.mark.parametrize("page", ["samplers", "meter", "distributed", "large-runs"])
def test_page(page):
    run_examples(f"docs/{page}.md")


@pytest.mark.slow
@pytest.mark.parametrize("page", ["steps", "packing"])
def test_page_with_pytorch(page):
    need("torch")
    run_examples(f"docs/{page}.md")


def test_readme():
    need("torch")
    names = run_examples("README.md")
    assert sum(int(sizes.sum()) for _, sizes in names["loader"]) == sum(map(len, names["dataset"]))


def _with_examples():
    paths = (p for p in sorted((ROOT / "batching").rglob("*.py")) if ">>> " in p.read_text("utf-8"))
    return [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]


@pytest.mark.parametrize("name", _with_examples())
def test_docstrings(name):
    result = doctest.testmod(need(name))
    assert result.attempted and not result.failed


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), flags=re.M)
                slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in slugs, f"{page.name} links to {target}#{anchor}"
