"""The line of Python that builds a row's sampler."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

from ..core import internal
from ..core.sampler import BatchSampler
from ..core.steps import Steps
from ..strategies.registry import SAMPLERS, parse


def code_for(spec: str, sampler: BatchSampler, own_options: Mapping[str, Any]) -> str:
    """The call as the guides write it: without ranks, which a loader or a trainer supplies.

    ``own_options`` are those of the strategy that the sampler was built with other values of.
    """
    data, hardware, _ = internal.options(sampler)
    given = internal.keywords(sampler)
    keywords = {name: given.get(name) for name in ("batch_size", "budget", "seed", "drop_last")}
    pieces: list[Any] = list(data.pieces)
    if hardware.accumulate > 1 and _accumulates_without_ranks(sampler):
        keywords["accumulate"] = hardware.accumulate

    name, _ = parse(spec)
    if name in SAMPLERS:
        call = f"{type(sampler).__name__}(lengths"
        keywords["spread"] = hardware.spread
        if hardware.same_group or not hardware.balance:
            pieces.append(Steps(balance=hardware.balance, same_group=hardware.same_group))
        arguments = data.strategy.options() | dict(own_options)
    else:  # a registered function has no name that is valid here
        call = f"create({spec!r}, lengths"
        arguments = {}
    arguments |= {key: value for key, value in (keywords | {"using": pieces}).items() if value}

    text = "".join(f", {key}={value!r}" for key, value in arguments.items())
    if data.item_cost:  # a function cannot be written out
        text = text.replace(repr(data.item_cost), "item_cost")
    text = re.sub(r"\b(Budget|Steps|Keep)\(", r"batching.\1(", text)
    return f"batching.{call}{text})"


def _accumulates_without_ranks(sampler: BatchSampler) -> bool:
    """A step of a fixed size may need more accumulation until it learns of the other ranks."""
    if sampler.world_size == 1 or not isinstance(sampler, SAMPLERS["steps"]):
        return True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            sampler.replace(world_size=1)
        except ValueError:
            return False
    return True
