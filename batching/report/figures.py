"""The report's figures, described once for every output."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from ..core.arrays import Floats, Indices
from ..core.plan import Plan
from ..corpora.errors import printable
from ..meter import Measurement
from ..meter.measurement import DRIFT_STEPS, step_means
from .marks import CIRCLE, SHAPES, Axis, Bars, Chart, Dot, Figure, Lines, Mark
from .subject import Subject
from .sweep import SETTINGS, Sweeps
from .table import number, percent
from .trial import Trial

_COLUMNS = 240  # of a picture: more would be thinner than a pixel on a phone
_CLOSE_UP = 6  # batches
_SHOWN_STEPS = 300  # in a row, since an even choice of them would hide their order


def histogram(subject: Subject) -> Figure:
    """How many items there are of each length."""
    lengths = subject.sizes
    shortest, median, longest = np.quantile(lengths, [0, 0.5, 1])
    edges = np.linspace(0, longest or 1, 61)
    if longest < 1e9 and not (lengths % 1).any():  # or some bars would hold one value more
        step = longest // 60 + 1
        edges = np.arange(-0.5, longest + step, step)
    counts = np.histogram(lengths, edges)[0] * subject.scale
    chart = Chart(
        "",
        Axis.linear(_length(subject), edges[0], edges[-1]),
        Axis.linear("items", 0, counts.max() * 1.05, whole=True),
        [Bars(edges, counts, "data")],
        height=170,
    )
    caption = (
        f"From {number(shortest)} to {number(longest)} {subject.unit}, with a median of "
        f"{number(median)}. The wider the spread, the more random batches pad."
    )
    return Figure("Lengths", caption + _sampled(subject), [chart])


def batches(subject: Subject, trials: Sequence[Trial]) -> Figure:
    """For each row, the whole epoch and a few batches from close up."""
    lengths = subject.sizes
    wholes = [_epoch(lengths, trial.plan) for trial in trials]
    top = max(padded.heights.max() for padded, _ in wholes)  # one scale, to compare the rows

    def chart(title: str, across: str, marks: Sequence[Any], top: float) -> Chart:
        x = Axis.linear(across, 0, marks[0].edges[-1], whole=True)
        return Chart(title, x, Axis.linear(_length(subject), 0, top * 1.05), marks, height=96)

    charts = []
    for trial, whole in zip(trials, wholes, strict=True):
        close = _close_up(lengths, trial.plan)
        charts += [
            chart(_name(trial), "items of the whole epoch", whole, top),
            chart(
                f"{_name(trial)}, close up",
                "items from its middle",
                close,
                max(bars.heights.max() for bars in close[:2]),
            ),
        ]
    caption = (
        "Items as bars, in the order of the first epoch. Each is padded as its batch "
        f"is. Where there are more than {_COLUMNS} items, a bar is the mean of several."
    )
    return Figure("Data and padding", caption + _sampled(subject), charts, columns=2)


def _epoch(lengths: Floats, plan: Plan) -> tuple[Bars, Bars]:
    padded = np.repeat(plan.cost.total(lengths, plan) / plan.sizes, plan.sizes)
    padded = plan.cost.widths(lengths[plan.indices]) if _unpadded(plan) else padded
    edges = _edges(len(padded))
    return (
        Bars(edges, _means(padded, edges), "padding", "padding"),
        Bars(edges, _means(lengths[plan.indices], edges), "data", "data"),
    )


def _close_up(lengths: Floats, plan: Plan) -> tuple[Bars, Bars, Lines]:
    middle = int(plan.offsets.searchsorted(len(plan.indices) // 2))
    first = max(0, min(middle - _CLOSE_UP // 2, len(plan) - _CLOSE_UP))
    few = plan[first : first + _CLOSE_UP]
    longest, cuts = few.cost.total(lengths, few) / few.sizes, few.offsets
    edges = np.union1d(_edges(len(few.indices)), few.offsets)
    heights = np.maximum(longest[:-1], longest[1:])
    walls = [[(x, 0), (x, y)] for x, y in zip(cuts[1:-1], heights, strict=True)]
    padded = Bars(cuts, longest, "padding", "padding")
    if _unpadded(plan):
        padded = Bars(
            edges, _means(plan.cost.widths(lengths[few.indices]), edges), "padding", "padding"
        )
    return (
        padded,
        Bars(edges, _means(lengths[few.indices], edges), "data", "data"),
        Lines(walls, "ink", 1, "edge of a batch"),
    )


def _unpadded(plan: Plan) -> bool:
    return not plan.cost.fixes_shapes and not plan.cost.budget().padded


def _edges(count: int) -> Indices:
    columns = min(count, _COLUMNS)
    return np.arange(columns + 1) * count // columns


def _means(values: Floats, edges: Indices) -> Floats:
    return np.add.reduceat(values, edges[:-1]) / np.diff(edges)


def steps(subject: Subject, trials: Sequence[Trial]) -> Figure:
    """For each row, the mean length of each optimiser step, and of the last few steps."""
    by_step = [step_means(subject.sizes, trial.plan) for trial in trials]
    y = Axis.linear(_length(subject), 0, max(means.max() for means, _ in by_step) * 1.05)
    charts = []
    for trial, (means, sizes) in zip(trials, by_step, strict=True):
        means, sizes = means[:_SHOWN_STEPS], sizes[:_SHOWN_STEPS]
        single = [(step + side, mean) for step, mean in enumerate(means) for side in (0, 1)]
        window = np.ones(min(DRIFT_STEPS, len(means)))
        in_runs = np.convolve(means * sizes, window, "valid") / np.convolve(sizes, window, "valid")
        smooth = [(step + len(window) / 2, mean) for step, mean in enumerate(in_runs)]
        marks = [
            Lines([single], "padding", 1, "each step"),
            Lines([smooth], "data", 2, f"{DRIFT_STEPS} steps in a row"),
        ]
        x = Axis.linear("optimiser step", 0, len(means), whole=True)
        charts.append(Chart(_name(trial), x, y, marks, height=72))
    caption = (
        f"The mean length of the items, over all ranks, in the first {_SHOWN_STEPS} steps at most. "
        "Drift is how far the darker line strays from level."
    )
    return Figure("Optimiser steps", caption + _sampled(subject), charts)


def tradeoff(subject: Subject, trials: Sequence[Trial], sweeps: Sweeps) -> Figure:
    """Padding against repeat rate: a curve for each swept setting, and a marker for each row."""
    results = [result for points in sweeps.values() for result in points.values()]
    results += [trial.measurement for trial in trials]
    x = Axis.shares("padding", [result.padding for result in results])
    y = Axis.shares("repeat rate", [r.repeat_rate for r in results if r.repeat_rate is not None])
    marks: list[Mark] = []
    for name, points in sweeps.items():
        dots = [
            Dot(result.padding, result.repeat_rate, name, CIRCLE, 3.5, _tip(spec, result))
            for spec, result in points.items()
            if result.repeat_rate is not None
        ]
        label = f"{name}, varying {SETTINGS[name]}"
        marks += [Lines([[(dot.x, dot.y) for dot in dots]], name, label=label), *dots]
    for trial, shape in zip(trials, cycle(SHAPES)):
        result, name = trial.measurement, _name(trial)
        family = trial.spec.partition(":")[0]
        colour = "other" if trial.code is None else family if family in SETTINGS else "muted"
        if result.repeat_rate is None:
            run = [(result.padding, y.low), (result.padding, y.high)]
            marks.append(Lines([run], colour, 1, f"{name} (no repeat rate)"))
        else:
            tip = _tip(name, result)
            marks.append(Dot(result.padding, result.repeat_rate, colour, shape, 9, tip, name))
    caption = (
        "Lower left is better: less padding, and fewer batch-mates that meet again. Curves follow "
        "a strategy's setting; large markers are the table's rows. Both axes are logarithmic, "
        "with zero drawn at their start."
    )
    chart = Chart("", x, y, marks, height=320)
    return Figure("Padding against randomness", caption + _sampled(subject), [chart])


def _tip(name: str, result: Measurement) -> str:
    return f"{name}: padding {percent(result.padding)}, repeat rate {percent(result.repeat_rate)}"


def _name(trial: Trial) -> str:
    return printable(trial.spec)


def _length(subject: Subject) -> str:
    return subject.unit if subject.has_unit else "length"


def _sampled(subject: Subject) -> str:
    return f" Drawn from a sample of {len(subject.lengths):,} items." * (subject.scale > 1)
