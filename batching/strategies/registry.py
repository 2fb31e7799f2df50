"""Strategies by name, so that a config file can swap them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..core.options import check_pieces, with_steps
from ..core.sampler import BatchSampler, Options
from .alternated import AlternatedBatchSampler
from .auto import AutoBatchSampler
from .bucket import BucketBatchSampler
from .custom import CustomBatchSampler
from .packed import PackedBatchSampler
from .random import RandomBatchSampler
from .sorted import SortedBatchSampler
from .steps import StepBatchSampler

SAMPLERS: dict[str, type[BatchSampler]] = {
    "random": RandomBatchSampler,
    "sorted": SortedBatchSampler,
    "bucket": BucketBatchSampler,
    "alternated": AlternatedBatchSampler,
    "auto": AutoBatchSampler,
    "steps": StepBatchSampler,
    "packed": PackedBatchSampler,
}
_RESERVED = list(SAMPLERS)[:5]  # programs may have registered the later names for themselves
_ORDERS: dict[str, Callable[..., Any]] = {}


def register(name: str, order: Callable[..., Any]) -> None:
    """Let `create` build a `CustomBatchSampler` with ``order`` by this name.

    The function's arguments after ``lengths`` and ``random`` become the spec's options.
    """
    if name in _RESERVED or not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"{name!r} is a built-in strategy or not a single word: pick another name")
    _ORDERS[name] = order


def create(spec: str, lengths: Any, **options: Any) -> BatchSampler:
    """Build a sampler from text such as ``alternated:bins=12`` or ``bucket:boundaries=2/4/8``.

    ``spread=true`` in a built-in strategy's text stands for ``using=[Steps(spread=True)]``.

    >>> create("alternated:bins=2", [3, 1, 4, 1], batch_size=2)
    AlternatedBatchSampler(lengths, bins=2, batch_size=2)
    """
    name, settings = parse(spec)
    if twice := [key for key in settings if options.get(key) is not None]:
        raise ValueError(f"{twice[0]} is given both in {spec!r} and beside it")
    options = {**options, **settings}
    if name not in _ORDERS and "spread" in options:
        pieces = check_pieces(options.get("using", ()))
        options["using"] = with_steps(pieces, spread=options.pop("spread"))
    if name in SAMPLERS and name not in _ORDERS:
        build: Callable[..., BatchSampler] = SAMPLERS[name]
        own = _keywords(build, 1)
    elif name in _ORDERS:
        own = _keywords(_ORDERS[name], 2)
        bound = {key: options.pop(key) for key in own if key in options}
        order = partial(_ORDERS[name], **bound)
        vars(order)["registered_as"] = name
        build = partial(CustomBatchSampler, order=order)
        own.append("shuffle_batches")
    else:
        raise ValueError(
            f"unknown strategy {name!r}: choose from {', '.join([*SAMPLERS, *_ORDERS])}"
        )
    for key in options:
        if key not in own and key not in Options.__annotations__:
            raise ValueError(
                f"{name} has no option {key!r}; its own are: {', '.join(own) or 'none'}"
            )
    if build is StepBatchSampler and "step_size" not in options:
        raise ValueError("steps needs its step_size, as in 'steps:step_size=256'")
    return build(lengths, **options)


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    """A spec's name and options."""
    if not isinstance(spec, str):
        raise TypeError(f"a strategy is text such as 'alternated:bins=12', got {spec!r}")
    name, _, rest = spec.partition(":")
    settings: dict[str, Any] = {}
    # A comma before a digit continues a list.
    for setting in re.split(r",(?!\s*[\d.])", rest) if rest.strip() else []:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not (key and equals and text) or key in settings:
            raise ValueError(f"in {spec!r}, {setting!r} must be key=value, with each key once")
        parts = re.split(r"\s*[/,;\s]\s*", text.strip("[]() "))
        settings[key] = [_value(part) for part in parts if part] if parts[1:] else _value(parts[0])
    return name.strip(), settings


def _value(text: str) -> Any:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def _keywords(function: Callable[..., Any], skip: int) -> list[str]:
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return [p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
