"""The recipes under their first names, from a checkout. Their code is in `batching.recipes`."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each module that was here, and the modules that now hold its names.
_MOVED = {
    "arguments": ["commands.arguments"],
    "augment": ["data.augment"],
    "catalogue": ["catalogue"],
    "cli": ["commands"],
    "config": ["config"],
    "data": [],
    "data.corpora": ["corpora.chime4", "corpora.librispeech", "corpora.custom"],
    "data.digits": ["corpora.digits"],
    "data.noise": ["corpora.noise"],
    "data.source": ["corpora.source"],
    "data.synthetic": ["corpora.synthetic"],
    "decode": ["models.trained"],
    "features": ["data.features"],
    "feed": ["stages.training_set"],
    "files": ["files"],
    "frameworks": ["models.weights", "models"],
    "frameworks.mxnet": ["models.mxnet"],
    "frameworks.torch": ["models.torch"],
    "inputs": ["data.inputs"],
    "pipeline": ["stages.run"],
    "prepare": ["stages.prepare"],
    "probe": ["stages.probe"],
    "score": ["decoding.score"],
    "stage": ["stages.stage"],
    "store": ["data.store"],
    "study": [],
    "study.command": ["commands.study"],
    "study.plots": ["study.plots"],
    "study.report": ["study.report"],
    "study.summary": ["study.summary"],
    "text": ["models.vocabulary"],
    "train": ["stages.train"],
}


class _MovedModules:
    """Imports the modules of ``_MOVED``, each only when it is asked for."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        if package != __name__ or rest not in _MOVED:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for name in _MOVED[module.__name__.partition(".")[2]]:
            names = vars(importlib.import_module(f"batching.recipes.{name}"))
            vars(module).update({k: v for k, v in names.items() if not k.startswith("_")})


# First, since Python would take a folder such as ``data`` in the checkout for a package.
sys.meta_path.insert(0, _MovedModules())
