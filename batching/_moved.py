"""The modules that released pickles and programs name, and where their contents are today."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "_adapters": {},
    "_adapters.feed": {"Upcoming": "loading.base.Upcoming"},
    "_adapters.meter": {"PlanMeter": "core.compat.Record"},
    "_adapters.sizes": {"SizeCheck": "core.compat.Record", "WithSizes": "core.compat.Record"},
    "core.limits": {"Budget": "core.cost.Budget", "Limits": "core.cost.Cost"},
    "core.planner": {"Setup": "core.compat.Record", "Layout": "core.compat.Record"},
    "core.shapes": {
        "FixedShapes": "strategies.bucket.shapes.FixedShapes",
        "FixedWidths": "strategies.bucket.shapes.FixedWidths",
        "PackedRows": "strategies.packed.rows.PackedRows",
    },
    "core.steps_first": {"StepStrategy": "strategies.steps.scheduler.StepStrategy"},
    "strategies.quick": {"quick_plan": "strategies.auto.quick.quick_plan"},
}


class _Alias(ModuleType):
    """An old module. It imports each name from its new home on first use."""

    def __getattr__(self, name: str) -> Any:
        homes = _MOVED[self.__name__.removeprefix(f"{__package__}.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, _, attribute = homes[name].rpartition(".")
        return getattr(import_module(f"{__package__}.{module}"), attribute)


def register_aliases() -> None:
    """Make the old modules importable."""
    for path in _MOVED:
        alias = _Alias(f"{__package__}.{path}")
        sys.modules[alias.__name__] = alias
        package, _, name = alias.__name__.rpartition(".")
        setattr(import_module(package), name, alias)
