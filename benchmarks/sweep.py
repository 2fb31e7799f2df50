"""Judging any sampler by our meter, and sweeping a peer over its setting."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

from batching._files import atomic_path
from batching.core.checks import as_lengths
from batching.meter.offline import as_plan, measure_plans

from .rivals import Epochs, Peer

EPOCHS = 3
LIMITS = {"32 items": {"batch_size": 32}, "200 s": {"budget": 200}}
_FORMAT = 1  # of the cached points; part of each file's name, so others are never read


@dataclass(frozen=True)
class Point:
    setting: float
    padding: float
    repeat_rate: float
    largest: float
    over_budget: float  # the share of batches
    missing: int
    repeated: int
    counts: list[int]  # of batches, for each epoch


def judge(lengths: list[float], sampler: Epochs, setting: float, budget: float | None) -> Point:
    epochs = [list(sampler(epoch)) for epoch in range(EPOCHS)]
    found = measure_plans(as_lengths(lengths), [as_plan(each, len(lengths)) for each in epochs])
    costs = [len(b) * max(map(lengths.__getitem__, b)) for batches in epochs for b in batches]
    return Point(
        setting,
        found.padding,
        found.repeat_rate or 0.0,
        found.largest,
        sum(cost > (budget or math.inf) for cost in costs) / len(costs),
        found.missing,
        found.repeated,
        list(map(len, epochs)),
    )


def sweep(peer: Peer, lengths: list[float], limit: dict, cache: Path | None) -> list[Point]:
    """From much padding down to under 2 %, or to where the setting stops helping."""
    key = hashlib.sha256(repr((lengths, limit, EPOCHS)).encode()).hexdigest()[:16]
    stem = f"v{_FORMAT}-{peer.name}-{version(peer.name.lower())}-{key}"
    points: list[Point] = []
    setting = peer.first
    while setting <= peer.last:
        file = cache and cache / f"{stem}-{setting}.json"
        if file and file.exists():
            point = Point(**json.loads(file.read_text()))
        else:
            point = judge(
                lengths, peer.build(lengths, setting, **limit), setting, limit.get("budget")
            )
            if file:
                file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_path(file) as temporary:
                    temporary.write_text(json.dumps(asdict(point)))
        points.append(point)
        stuck = len(points) > 3 and 0.2 > point.padding > 0.97 * points[-3].padding
        if point.padding < 0.017 or stuck:
            break
        step = 4 if point.padding > 0.4 else 2 if point.padding > 0.16 else peer.step
        setting = math.ceil(setting * step)
    return points


def repeat_rate_at(points: list[Point], padding: float) -> float | None:
    """The lowest repeat rate within ``padding``, interpolated on logarithmic axes."""
    rates = [point.repeat_rate for point in points if point.padding <= padding]
    for wide, tight in pairwise(points):
        if 0 < tight.padding < padding < wide.padding and wide.repeat_rate:
            way = math.log(padding / tight.padding) / math.log(wide.padding / tight.padding)
            rates.append(tight.repeat_rate ** (1 - way) * wide.repeat_rate**way)
    return min(rates, default=None)
