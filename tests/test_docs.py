"""The examples of the README, of the core's pages and of its docstrings; and every link."""

import doctest
import importlib
import pkgutil
import re

import pytest

import batching.strategies
from tests.support import ROOT, need, run_examples

STRATEGIES = pkgutil.iter_modules(batching.strategies.__path__, "batching.strategies.")


@pytest.mark.parametrize("page", ["samplers", "meter", "distributed", "large-runs"])
def test_page(page):
    run_examples(f"docs/{page}.md")


def test_readme():
    torch = need("torch")
    lengths = [10 + index % 40 / 4 for index in range(2000)]
    dataset = [torch.ones(int(4 * length)) for length in lengths]
    loader = run_examples("README.md", dataset=dataset, lengths=lengths)["loader"]
    assert sum(int(sizes.sum()) for _, sizes in loader) == 4 * sum(lengths)


def test_docstrings():
    names = [
        "batching.meter.live",
        "batching.meter.offline",
        *(module.name for module in STRATEGIES),
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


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
