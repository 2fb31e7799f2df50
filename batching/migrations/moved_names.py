"""The modules that released pickles name, and where their contents are today."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

_PACKAGE = "batching"
_ATTRIBUTES = "types:SimpleNamespace"  # keeps the attributes of a class that is gone
_ANY = "*"  # every other name of a module
_INERT = {_ANY: "migrations.loader_pickles.Inert"}
_ADAPTERS = ("faults", "feed", "fetch", "fitting", "host", "meter", "planned", "sizes", "skips")
_COUNTING = ("gauge", "overruns", "search", "shapes", "units")

# A name's new home is a dotted path within the package, or ``module:name`` outside it.
MOVED: dict[str, dict[str, str]] = {
    **{f"_adapters.{name}": _INERT for name in _ADAPTERS},
    **{f"_adapters.counting.{name}": _INERT for name in _COUNTING},
    "_adapters.counting.meter": _INERT | {"_PlannedFigures": "meter.loader._PlannedFigures"},
    "accelerate.host": _INERT,
    "accelerate.stream": {"StreamLoader": "accelerate.Loader"},
    "core.limits": {"Budget": "core.cost.Budget", "Limits": "core.cost.Cost"},
    "core.planner": {"Setup": _ATTRIBUTES, "Layout": _ATTRIBUTES},
    "core.shapes": {
        "FixedShapes": "strategies.bucket.shapes.FixedShapes",
        "FixedWidths": "strategies.bucket.shapes.FixedWidths",
        "PackedRows": "strategies.packed.rows.PackedRows",
    },
    "core.shard": {"Steps": "core.steps.Steps"},
    "core.steps_first": {"StepStrategy": "strategies.steps.scheduler.StepStrategy"},
    "lightning.host": _INERT,
    "lightning.stream": {"StreamLoader": "lightning.Loader"},
    "lightning.stream_host": _INERT,
    "speechbrain.hosts": _INERT,
    "torch.host": _INERT,
    "torch.stream.loader": {"StreamLoader": "torch.Loader", "Turn": _INERT[_ANY]},
    "strategies.quick": {"quick_plan": "strategies.auto.quick.quick_plan"},
}


class _Alias(ModuleType):
    """An old module. It imports each name from its new home on first use."""

    def __getattr__(self, name: str) -> Any:
        homes = MOVED[self.__name__.removeprefix(f"{_PACKAGE}.")]
        home = None if name.startswith("__") else homes.get(name, homes.get(_ANY))
        if home is None:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        from pkgutil import resolve_name  # only unpickling needs it

        return resolve_name(home if ":" in home else f"{_PACKAGE}.{home}")


def register_aliases() -> None:
    """Make the old modules importable."""
    for path in MOVED:
        alias = _Alias(f"{_PACKAGE}.{path}")
        sys.modules[alias.__name__] = alias
