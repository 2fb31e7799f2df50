"""The runs of each strategy, summed up over their seeds."""

from __future__ import annotations

import statistics
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

Results = Mapping[str, Any]


def common_target(runs: Iterable[Results]) -> float:
    """The lowest dev error that every run reaches."""
    return max(min(epoch["dev_wer"] for epoch in run["history"]) for run in runs)


def time_to(run: Results, target: float) -> float | None:
    """Seconds of training until an epoch first ends at the target or below."""
    return next((elapsed for elapsed, wer in curve(run) if wer <= target), None)


def epoch_seconds(run: Results) -> list[float]:
    """Each epoch's time. On a CPU it is CPU time, which other programs hardly lengthen."""
    history = run["history"]
    if run.get("device") != "gpu" and all("cpu_seconds" in epoch for epoch in history):
        return [epoch["cpu_seconds"] for epoch in history]
    return [epoch["seconds"] for epoch in history]


def curve(run: Results) -> list[tuple[float, float]]:
    """The seconds of training and the dev errors at each epoch's end."""
    errors = (epoch["dev_wer"] for epoch in run["history"])
    return list(zip(accumulate(epoch_seconds(run)), errors, strict=True))


def spread(values: Iterable[float | None]) -> dict[str, Any]:
    """The mean and the sample standard deviation of the values that exist."""
    values = list(values)
    known = [value for value in values if value is not None]
    return {
        "mean": statistics.fmean(known) if known else None,
        "deviation": statistics.stdev(known) if len(known) > 1 else None,
        "values": values,
    }


def summarise(strategy: str, runs: Sequence[Results], target: float) -> dict[str, Any]:
    """One row of the study."""
    keys = (
        "padding",
        "repeat_rate",
        "peak_memory",
        "dev_wer",
        "wer",
        "greedy_wer",
    )
    return {
        "strategy": strategy,
        "spec": runs[0]["strategy"],
        "seeds": [run["settings"]["training.seed"] for run in runs],
        **{key: spread(run[key] for run in runs) for key in keys},
        "seconds_per_epoch": spread(statistics.median(epoch_seconds(run)) for run in runs),
        "utterances_per_second": spread(map(_utterances_per_second, runs)),
        "wall_seconds_per_epoch": spread(run["seconds_per_epoch"] for run in runs),
        "batch_memory": spread(run.get("batch_memory") for run in runs),
        "step_skew": spread(run.get("step_skew") for run in runs),
        "drift": spread(run.get("drift") for run in runs),
        "cpu_seconds_per_epoch": spread(map(_cpu_seconds, runs)),
        "fastest_epoch": min(min(epoch_seconds(run)) for run in runs),
        "time_to_target": spread(time_to(run, target) for run in runs),
        "time_shares": {
            name: statistics.fmean(run["time_shares"][name] for run in runs)
            for name in runs[0]["time_shares"]
        },
        "curves": list(map(curve, runs)),
    }


def _utterances_per_second(run: Results) -> float | None:
    """``None`` for a run of an earlier release, which did not note its number of utterances."""
    seconds = statistics.median(epoch_seconds(run))
    return run["utterances"] / seconds if "utterances" in run and seconds else None


def _cpu_seconds(run: Results) -> float | None:
    known = [epoch["cpu_seconds"] for epoch in run["history"] if "cpu_seconds" in epoch]
    return statistics.median(known) if known else None


def rank_correlation(first: Sequence[float | None], second: Sequence[float]) -> float | None:
    """Spearman's; ``None`` if a value is unknown, or if all of one side are equal."""
    if None in first or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    return statistics.correlation(_ranks(first), _ranks(second))


def _ranks(values: Sequence[Any]) -> list[float]:
    """Equal values share the mean of their ranks."""
    ordered = sorted(values)
    return [ordered.index(value) + (ordered.count(value) - 1) / 2 for value in values]


def apart(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Whether every seed of one lies beyond every seed of the other. One seed has no spread."""
    ours, theirs = first["values"], second["values"]
    if min(len(ours), len(theirs)) < 2:
        return False
    return min(ours) > max(theirs) or max(ours) < min(theirs)
