"""What a figure is made of. The page's SVG and matplotlib both draw from this description."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats

# Each role's colour on a light and on a dark ground. The hues stay apart for colour-blind eyes.
COLOURS = {
    "ground": ("#ffffff", "#14171c"),
    "ink": ("#1b1f27", "#e8ebf0"),
    "muted": ("#596170", "#a3abb9"),
    "grid": ("#e1e4ea", "#2e343e"),
    "data": ("#2b6cb0", "#4a90d9"),
    "padding": ("#f6c177", "#c98a35"),
    "bucket": ("#c96a00", "#f0a030"),
    "alternated": ("#0072b2", "#56b4e9"),
    "auto": ("#008a64", "#2fcf9f"),
    "other": ("#b5478a", "#e88fc2"),
}

Shape = Sequence[tuple[float, float]]  # corners around (0, 0), with y upwards


def _polygon(corners: int, turn: float = 0, inner: float = 1) -> Shape:
    angles = (2 * math.pi * (corner + turn) / corners for corner in range(corners))
    radii = [1, inner] * corners
    return [(r * math.sin(a), r * math.cos(a)) for a, r in zip(angles, radii, strict=False)]


CIRCLE = _polygon(20)
SHAPES = (
    _polygon(4, 0.5),
    _polygon(3),
    _polygon(4),
    _polygon(3, 0.5),
    _polygon(10, inner=0.55),
    _polygon(6),
    _polygon(8, inner=0.45),
)


@dataclass(frozen=True)
class Axis:
    """An axis from ``low`` to ``high``, with the text at each tick."""

    label: str
    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    @classmethod
    def linear(cls, label: str, low: float, high: float, *, whole: bool = False) -> Axis:
        """With at most five ticks at round numbers."""
        high = high if high - low > 1e-300 else low + 1
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(power * k for k in (1, 2, 5, 10, 20) if (high - low) / (power * k) < 5)
        step = max(step, 1) if whole else step
        values = [k * step for k in range(math.ceil(low / step), int(high / step + 1e-9) + 1)]
        return cls(label, low, high, {value: _short(value, step) for value in values})

    @classmethod
    def shares(cls, label: str, values: Sequence[float]) -> Axis:
        """Logarithmic, in percent, around the positive ``values``."""
        positive = [max(value, 1e-9) for value in values if value > 0] or [0.01, 1]
        low, high = min(positive) / 1.5, max(positive) * 1.5
        low /= 3 if high / low < 10 or 0 in values else 1
        digits = (1,) if high / low > 1000 else (1, 3) if high / low > 50 else (1, 2, 5)
        ticks = [digit * 10.0**power for power in range(-9, 1) for digit in digits]
        shown = {tick: f"{tick * 100:g}%" for tick in ticks if low <= tick <= min(high, 1)}
        return cls(label, low, high, shown, log=True)

    def clip(self, values: Any) -> Floats:
        """The values moved onto the axis, which gives 0 a place on a logarithmic one."""
        return np.clip(np.asarray(values, float), self.low, self.high)

    def place(self, values: Any) -> Floats:
        """Where the values lie, from 0 to 1."""
        scale: Callable[[Any], Any] = np.log if self.log else np.asarray
        return (scale(self.clip(values)) - scale(self.low)) / (scale(self.high) - scale(self.low))


def _short(value: float, step: float) -> str:
    if value and not 1e-4 <= step < 1e12:
        return f"{value:g}"
    for size, suffix, least in (1e9, "G", 1e8), (1e6, "M", 1e5), (1e3, "k", 5e3):
        if value and step >= least:
            return f"{value / size:g}{suffix}"
    return f"{value:,.10g}"


@dataclass(frozen=True)
class Bars:
    """Bars side by side; there is one more edge than there are heights."""

    edges: Any
    heights: Any
    colour: str
    label: str = ""


@dataclass(frozen=True)
class Lines:
    """Lines through points ``(x, y)``, all drawn alike."""

    runs: Sequence[Sequence[tuple[float, float]]]
    colour: str
    width: float = 1.5
    label: str = ""


@dataclass(frozen=True)
class Dot:
    """One point, with the text that a pointer over it shows."""

    x: float
    y: float
    colour: str
    shape: Shape
    radius: float
    tip: str
    label: str = ""


Mark = Bars | Lines | Dot


@dataclass(frozen=True)
class Chart:
    """Marks on two axes. The height is in pixels, at 96 an inch."""

    title: str
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    height: int


@dataclass(frozen=True)
class Figure:
    """Charts in a grid, with one caption and one legend."""

    title: str
    caption: str
    charts: Sequence[Chart]
    columns: int = 1

    @property
    def legend(self) -> list[Mark]:
        """One mark for each label."""
        marks = (mark for chart in self.charts for mark in chart.marks if mark.label)
        return list({mark.label: mark for mark in marks}.values())
