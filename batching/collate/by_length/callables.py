"""Finding the modules that a function, a method or a partial is going to call."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

Module = TypeVar("Module")
_DEPTH = 4  # enough for a lambda that names an object whose attribute holds the model


def modules_behind(function: Any, kind: type[Module]) -> list[Module]:
    """The module itself, a method's owner, or the modules that a function names."""
    found: dict[int, Module] = {}
    names: set[str] = set()
    level = [function]
    for _ in range(_DEPTH):
        found |= {id(value): value for value in level if isinstance(value, kind)}
        others = {id(value): value for value in level if not isinstance(value, kind)}
        level = [each for value in others.values() for each in _named_by(value, names)]
    return list(found.values())


def _named_by(value: Any, names: set[str]) -> list[Any]:
    """What a callable refers to, or an object's attributes among the ``names`` met so far."""
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        names.update(getattr(getattr(value, "__code__", None), "co_names", ()))
        return [value.__self__]
    if inspect.isfunction(value):
        names.update(value.__code__.co_names)
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # the variable has no value yet
                named.append(cell.cell_contents)
        return [*named, *(value.__defaults__ or ())]
    if inspect.ismodule(value) or inspect.isclass(value):
        return []
    attributes = getattr(value, "__dict__", {})
    return [attributes[name] for name in names if name in attributes]
