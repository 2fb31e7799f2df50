"""Measuring one way to batch: a strategy of ours, or someone else's batches."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..core import internal
from ..core.checks import as_array
from ..core.cost import Cost
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..meter import Measurement
from ..meter.offline import as_plan, measure_plans, set_epoch
from ..strategies.registry import SAMPLERS, create, parse
from .batch_files import Epoch, read_epochs
from .code import code_for
from .subject import Subject

if TYPE_CHECKING:
    from ..timing import EpochTime

T = TypeVar("T")
_ENOUGH_BINS = 16  # fewer would show a sample as plainly sorted


@dataclass(frozen=True)
class Trial:
    """The figures, one epoch of all ranks' batches, and what the reader should know."""

    given: str
    spec: str
    code: str | None
    measurement: Measurement
    plan: Plan
    notes: Sequence[str] = ()
    predicted: EpochTime | None = None


def progress(work: list[T], doing: str, subject: Subject) -> Iterable[T]:
    """The same, with a bar on a terminal where it takes a while."""
    if len(subject.lengths) < 20_000:
        return work
    from tqdm import tqdm

    return tqdm(work, doing, unit="sampler", leave=False, delay=1, disable=None)


def sampler_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A comparison's options as a sampler takes them."""
    keywords = dict(options)
    if keywords["accumulate"] == 1:
        del keywords["accumulate"]  # so that a step of a fixed size chooses its own
    return keywords


def try_strategy(spec: str, subject: Subject, epochs: int, options: Mapping[str, Any]) -> Trial:
    """Measure a strategy. On a sample, bins keep their size, which decides their padding."""
    name, settings = parse(spec)
    if shared := [key for key in settings if key in (*options, "rank")]:
        raise ValueError(f"{spec}: {shared[0]} is set for all rows, not within a strategy")
    bins = fewer = settings.get("bins")
    if name == "alternated" and type(bins) is int and bins > _ENOUGH_BINS:
        fewer = max(_ENOUGH_BINS, round(bins / subject.scale))
    tried = spec if fewer == bins else re.sub(r"bins\s*=[^,]*", f"bins={fewer}", spec)
    options = sampler_options(options)
    sampler = create(tried, subject.lengths, **options)
    plans = [sampler.plan(epoch, all_ranks=True) for epoch in range(epochs)]
    measurement = measure_plans(sampler.lengths, plans)
    code = code_for(spec, sampler, {} if fewer == bins else {"bins": bins})
    # What a sampler derives from a sample is not what it would derive from the whole.
    resolved = internal.strategy_spec(sampler) if subject.scale == 1 and name in SAMPLERS else spec
    for switch in "spread", "balance", "same_group":
        if settings.get(switch) is not None and switch not in resolved:
            separator = "," if ":" in resolved else ":"
            resolved += f"{separator}{switch}={str(settings[switch]).lower()}"
    return Trial(spec, resolved, code, measurement, plans[0])


def try_batches(
    name: str, given: Any, subject: Subject, epochs: int, options: Mapping[str, Any]
) -> Trial:
    """Measure files of batches, a list of batches, or a sampler from any library."""
    passes = _passes(given, subject, epochs)
    try:
        if not all(passes):
            raise ValueError("an epoch has no batches")
        plans = [as_plan(batches, len(subject.lengths)) for batches in passes]
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name}: {error}") from None
    world_size, accumulate = options["world_size"], options["accumulate"]
    cost = (
        None
        if isinstance(given, BatchSampler)
        else Cost.pricing(options["budget"], subject.lengths)
    )
    plans = [plan.in_steps(world_size, accumulate, cost) for plan in plans]
    if min(map(len, plans)) < world_size:
        raise ValueError(f"{name}: an epoch has fewer batches than the {world_size} ranks")
    result = measure_plans(subject.lengths, plans)
    said = [f"{len(plans)} epochs" if plans[1:] else "one epoch, so no repeat rate"]
    if result.missing:
        said.append(f"leaves out {result.missing:,} of {subject.count:,} items an epoch")
    if result.repeated:
        said.append(f"repeats {result.repeated:,} item{'s' * (result.repeated > 1)} in an epoch")
    if world_size > 1:
        steps = float(np.mean([-(-len(plan) // world_size) for plan in plans]))
        result, short = replace(result, steps=steps), any(len(p) % world_size for p in plans)
        said.append("dealt to the ranks in turn" + ", with a short last step" * short)
    return Trial(name, name, None, result, plans[0], [f"{name}: {'; '.join(said)}."])


def _passes(given: Any, subject: Subject, epochs: int) -> Sequence[Epoch | Plan]:
    given = [given] if isinstance(given, str | os.PathLike) else given
    if isinstance(given, list | tuple) and all(isinstance(x, str | os.PathLike) for x in given):
        return read_epochs(given, subject.ids, subject.encoding) or [[]]
    if isinstance(given, BatchSampler):  # which must not move
        return [given.plan(epoch, all_ranks=True) for epoch in range(epochs)]
    passes = []
    for epoch in range(1 if isinstance(given, list | tuple | Plan | Iterator) else epochs):
        set_epoch(given, epoch)
        passes.append([as_array("a batch", batch).tolist() for batch in given])
    return passes
