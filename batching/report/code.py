"""The line of Python that builds a row's sampler."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

from ..core import internal
from ..core.sampler import BatchSampler
from ..strategies.registry import SAMPLERS, parse

_PRINTED = ("batch_size", "budget", "seed", "drop_last", "accumulate", "spread", "using")


def code_for(spec: str, sampler: BatchSampler, own_options: Mapping[str, Any]) -> str:
    """The call as the guides write it: without ranks, which a loader or a trainer supplies.

    ``own_options`` are those of the strategy that the sampler was built with other values of.
    """
    given = internal.keywords(sampler)
    keywords = {name: given[name] for name in _PRINTED if name in given}
    if not keywords.get("seed"):
        keywords.pop("seed", None)  # a trainer may then supply its own
    if sampler.accumulate == 1 or not _accumulates_without_ranks(sampler):
        keywords.pop("accumulate", None)
    if "using" in keywords:
        keywords["using"] = list(keywords["using"])

    data, _, _ = internal.options(sampler)
    name, _ = parse(spec)
    if name in SAMPLERS:
        call = f"{type(sampler).__name__}(lengths"
        arguments = data.strategy.options() | dict(own_options) | keywords
    else:  # a registered function has no name that is valid here
        call = f"create({spec!r}, lengths"
        arguments = keywords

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
