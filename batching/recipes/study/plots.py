"""A study's plots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..files import replacing

Rows = Sequence[Mapping[str, Any]]
_SHARE_COLOURS = ("#999999", "#0072b2", "#e69f00")


def plot(rows: Rows, target: float, path: Path) -> None:
    """Error against time, the final errors, and where an epoch's time goes."""
    figure = Figure(figsize=(9, 5.5 + 0.3 * len(rows)), layout="constrained")
    panels = figure.subplot_mosaic("aa;bc", height_ratios=[4, 1 + 0.3 * len(rows)])
    _error_against_time(panels["a"], rows, target)
    _final_errors(panels["b"], rows)
    panels["c"].sharey(panels["b"])
    _time_split(panels["c"], rows)
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)


def _error_against_time(axes: Axes, rows: Rows, target: float) -> None:
    axes.set_yscale("symlog", linthresh=1)  # an error of 0 has no logarithm
    for number, row in enumerate(rows):
        curves = np.array(row["curves"]) * [1, 100]
        seconds, errors = curves[:, :, 0].mean(axis=0), curves[:, :, 1]
        colour = f"C{number}"
        axes.plot(seconds, errors.mean(axis=0), ".-", color=colour, label=row["strategy"])
        band = errors.min(axis=0), errors.max(axis=0)
        axes.fill_between(seconds, *band, color=colour, alpha=0.4 / max(3, len(rows)), linewidth=0)
    axes.axhline(100 * target, color="grey", linestyle=":", label="target")
    low, high = axes.get_ylim()
    ticks = [tick for tick in (0, 1, 2, 3, 5, 10, 15, 20, 30, 50, 100) if low <= tick <= high]
    axes.set_yticks(ticks, [str(tick) for tick in ticks])
    axes.set(xlabel="Seconds of training", ylabel="Greedy dev WER, % (mean and range)")
    axes.legend(frameon=False, ncols=1 + len(rows) // 6)


def _final_errors(axes: Axes, rows: Rows) -> None:
    for number, row in enumerate(rows):
        errors = 100 * np.array(row["wer"]["values"])
        axes.plot(errors, [number] * len(errors), "o", color=f"C{number}", alpha=0.7)
        axes.plot(errors.mean(), number, "k|", markersize=14)
    axes.set_yticks(range(len(rows)), [row["strategy"] for row in rows])
    axes.set(xlabel="Test WER, % (each seed, and their mean)", ylim=(len(rows) - 0.5, -0.5))


def _time_split(axes: Axes, rows: Rows) -> None:
    left = np.zeros(len(rows))
    for name, colour in zip(rows[0]["time_shares"], _SHARE_COLOURS, strict=True):
        seconds = [row["time_shares"][name] * row["seconds_per_epoch"]["mean"] for row in rows]
        label = name.removeprefix("computing_")
        axes.barh(range(len(rows)), seconds, left=left, color=colour, label=label)
        left = left + seconds
    axes.tick_params(labelleft=False)
    axes.set(xlabel="Seconds an epoch")
    axes.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))
