"""The modules that released pickles name, and where their contents are today."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_PACKAGE = "batching"
_ATTRIBUTES = "types:SimpleNamespace"  # keeps the attributes of a class that is gone

# A name's new home is a dotted path within the package, or ``module:name`` outside it.
MOVED: dict[str, dict[str, str]] = {
    "_adapters": {},
    "_adapters.feed": {"Upcoming": "loading.base.Upcoming"},
    "_adapters.meter": {"PlanMeter": _ATTRIBUTES},
    "_adapters.sizes": {"SizeCheck": _ATTRIBUTES, "WithSizes": _ATTRIBUTES},
    "core.limits": {"Budget": "core.cost.Budget", "Limits": "core.cost.Cost"},
    "core.planner": {"Setup": _ATTRIBUTES, "Layout": _ATTRIBUTES},
    "core.shapes": {
        "FixedShapes": "strategies.bucket.shapes.FixedShapes",
        "FixedWidths": "strategies.bucket.shapes.FixedWidths",
        "PackedRows": "strategies.packed.rows.PackedRows",
    },
    "core.shard": {"Steps": "core.steps.Steps"},
    "core.steps_first": {"StepStrategy": "strategies.steps.scheduler.StepStrategy"},
    "strategies.quick": {"quick_plan": "strategies.auto.quick.quick_plan"},
}


class _Alias(ModuleType):
    """An old module. It imports each name from its new home on first use."""

    def __getattr__(self, name: str) -> Any:
        homes = MOVED[self.__name__.removeprefix(f"{_PACKAGE}.")]
        if name not in homes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        from pkgutil import resolve_name  # only unpickling needs it

        home = homes[name]
        return resolve_name(home if ":" in home else f"{_PACKAGE}.{home}")


def register_aliases() -> None:
    """Make the old modules importable."""
    for path in MOVED:
        alias = _Alias(f"{_PACKAGE}.{path}")
        sys.modules[alias.__name__] = alias
        package, _, name = alias.__name__.rpartition(".")
        setattr(import_module(package), name, alias)
