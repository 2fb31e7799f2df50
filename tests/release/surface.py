"""Describes the public names, signatures and flags of whichever `batching` is imported."""

import argparse
import importlib
import inspect
import re
from functools import cached_property

MODULES = [
    "batching",
    "batching.timing",
    "batching.cache",
    "batching.corpora",
    "batching.meter",
    "batching.report",
    "batching.evaluation",
    "batching.cli",
    "batching.torch",
    "batching.lightning",
    "batching.accelerate",
    "batching.transformers",
    "batching.lhotse",
    "batching.mxnet",
]


def parameters(function):
    """One ``[name, kind, default]`` each; the default is ``None`` where there is none."""
    found = []
    for each in inspect.signature(function).parameters.values():
        default = None if each.default is each.empty else repr(each.default)
        found.append([each.name, each.kind.name, default and re.sub(r"^<.*>$", "<>", default)])
    return found


def describe_module(name):
    """For each public name and each member that we define, its parameters or ``None``."""
    module, found = importlib.import_module(name), {}
    for public in module.__all__:
        value = getattr(module, public)
        found[public] = None if inspect.isclass(value) else parameters(value)
        for base in reversed(value.__mro__) if inspect.isclass(value) else ():
            if not base.__module__.startswith("batching"):
                continue
            for member in getattr(base, "__dataclass_fields__", ()):
                found[f"{public}.{member}"] = None
            for member, kind in vars(base).items():
                if member.startswith("_") and member not in ("__init__", "__len__", "__iter__"):
                    continue
                plain = isinstance(kind, property | cached_property) or not (
                    callable(kind) or isinstance(kind, classmethod)
                )
                found[f"{public}.{member}"] = None if plain else parameters(getattr(value, member))
    return found


def describe_flags():
    """For each command's flag, its action, number of values, default and choices."""
    from batching.cli import _parser

    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {(action.option_strings or [action.dest])[-1]}": [
            type(action).__name__,
            action.nargs,
            action.default,
            action.required,
            sorted(action.choices or []),
        ]
        for command, parser in commands.choices.items()
        for action in parser._actions
    }
