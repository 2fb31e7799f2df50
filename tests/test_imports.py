"""Imports point one way, and a sampler's private fields stay within the core."""

import ast
import graphlib
from pathlib import Path

import batching
from tests.support import ROOT

# A module may import its own package, and those on the lines above its own.
LAYERS = [
    ["_version", "_files", "migrations", "_text"],
    ["core"],
    ["pieces", "strategies"],
    ["collate", "corpora", "cache", "stream", "windows"],
    ["meter"],
    ["loading"],
    ["timing", "torch", "mxnet"],
    ["report", "evaluation", "accelerate", "lightning", "lhotse", "speechbrain"],
    ["transformers"],
    ["recipes"],
    ["cli"],
    ["__main__"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "batching").rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in FILES.items()}


def imports(name):
    package = name.split(".") if FILES[name].stem == "__init__" else name.split(".")[:-1]
    for node in ast.walk(TREES[name]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = ".".join([*base, *filter(None, [node.module])])
            named = (f"{module}.{alias.name}" for alias in node.names)
            yield from (each if each in FILES else module for each in named)


def test_imports_point_one_way():
    wrong = []
    for name in FILES.keys() - {"batching"}:
        here = name.split(".")[1]
        for other in set(imports(name)) & FILES.keys():
            # The recipes use the package as its users do.
            there = other.split(".")[1] if "." in other else "recipes"
            if there != here and LEVELS[there] >= LEVELS[here]:
                wrong.append(f"{name} imports {other}")
    assert wrong == []


def test_no_import_circle():
    """Imports for annotations and within functions count too."""
    needs = {name: set(imports(name)) & FILES.keys() - {name} for name in FILES}
    graphlib.TopologicalSorter(needs).prepare()
    assert "batching.core.cost" in needs["batching.core.plan"]


def test_only_the_core_touches_a_samplers_private_fields():
    sampler = batching.RandomBatchSampler([1], batch_size=1)
    private = {n for n in dir(sampler) if n[0] == "_" and n[1] != "_"} | {"__dict__"}
    found = [
        f"{Path(*FILES[name].parts[-2:])}:{node.lineno}"
        for name, tree in TREES.items()
        if not name.startswith("batching.core")
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and node.attr in private
        and "sampler" in ast.unparse(node.value).lower()
    ]
    assert "_scheduler" in private and found == []
