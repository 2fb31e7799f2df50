"""Each row's predicted seconds an epoch, and what they assume."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from ..corpora.options import UNSTATED
from ..timing import AllReduce, CostModel, EpochTime, predict_epoch
from ..timing.epoch import DOUBTFUL
from .subject import Subject
from .trial import Trial


def checked_model(model: CostModel | str | os.PathLike[str], subject: Subject) -> CostModel:
    """The model or the one in a file, unless it is known to be for another unit."""
    model = model if isinstance(model, CostModel) else CostModel.load(model)
    if subject.has_unit and model.unit not in (None, UNSTATED, subject.unit):
        raise ValueError(
            f"the cost model is for lengths in {model.unit}, but the corpus is in {subject.unit}"
        )
    return model


def forecast(
    trials: Sequence[Trial],
    subject: Subject,
    model: CostModel,
    all_reduce: AllReduce | None,
    world_size: int,
) -> list[Trial]:
    """The trials with the times of their first epochs."""
    timed = []
    for trial in trials:
        time = _predict(trial, subject, model, all_reduce, world_size)
        doubt = (
            f"{trial.spec}: {time.extrapolated:.0%} of its batches are unlike those that the "
            "cost model was fitted to."
        )
        notes = [*trial.notes, doubt] if time.extrapolated >= DOUBTFUL else trial.notes
        timed.append(replace(trial, predicted=time, notes=notes))
    return timed


def _predict(
    trial: Trial, subject: Subject, model: CostModel, network: AllReduce | None, ranks: int
) -> EpochTime:
    # Another tool's short last step counts as an average one.
    full, steps = len(trial.plan) // ranks, -(-len(trial.plan) // ranks)
    plan, scale = trial.plan[: full * ranks], subject.scale * steps / full
    time = predict_epoch(
        model,
        subject.lengths,
        plan,
        world_size=ranks,
        all_reduce=network,
        accumulate=trial.plan.accumulate,
    )
    return replace(
        time,
        compute=time.compute * scale,
        stragglers=time.stragglers * scale,
        all_reduce=time.all_reduce * scale,
        steps=round(time.steps * scale),
    )


def assumptions(all_reduce: AllReduce | None, world_size: int) -> list[str]:
    """What a simulation takes the network to be."""
    if world_size == 1:
        return []
    if all_reduce is None:
        return ["The simulation has no network: exchanging gradients takes no time."]
    hidden = f", overlapping {all_reduce.overlap:.0%} of a step" * bool(all_reduce.overlap)
    return [
        f"Simulated network: {all_reduce.algorithm} all-reduce of "
        f"{all_reduce.gradient_bytes / 1e6:,g} MB at {all_reduce.bandwidth * 8 / 1e9:,g} Gbit/s, "
        f"with a latency of {all_reduce.latency * 1e6:,g} microseconds{hidden}."
    ]
