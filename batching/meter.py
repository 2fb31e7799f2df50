"""Measuring batches, ours or anyone's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import chain, combinations
from typing import Any

import numpy as np

from .core.arrays import Floats, Indices, offsets_of
from .core.checks import amount, as_array, as_labels, as_lengths, one_each, whole
from .core.limits import columns
from .core.plan import Plan
from .core.sampler import BatchSampler

_REMEMBERED = 4  # epochs that a live meter compares; each takes an index array


@dataclass(frozen=True)
class Measurement:
    """What some batches cost. Shares are fractions of 1; volumes are in the lengths' unit.

    Over several epochs, volumes and counts are means for one epoch, and extremes are over all.
    With rows of lengths, the figures are those of the first column.

    Attributes:
        padding: The share of the padded volume that holds no data.
        real: The sum of the lengths drawn.
        padded: The sum over batches of items times the longest.
        batches: Their number, over all ranks.
        steps: Their number on one rank.
        items: The number of items drawn.
        min_size: The fewest items in a batch.
        mean_size: The mean.
        max_size: The most.
        largest: The largest padded batch.
        missing: The most items that an epoch left out; ``None`` where indices are unknown.
        repeated: The most draws in an epoch beyond an item's first.
        repeat_rate: The share of an item's batch-mates that it meets again in another epoch;
            ``None`` for one epoch, or without batch-mates.
        straggler_waste: The share of rank time spent waiting for a step's largest batch.
        column_padding: The padding of each column.
        by_source: The sum of the lengths drawn from each source, where sources are given.
    """

    padding: float
    real: float
    padded: float
    batches: float
    steps: float
    items: float
    min_size: int
    mean_size: float
    max_size: int
    largest: float
    missing: int | None
    repeated: int | None
    repeat_rate: float | None
    straggler_waste: float
    column_padding: tuple[float, ...]
    by_source: Mapping[Any, float]

    def as_dict(self, prefix: str = "") -> dict[str, float]:
        """The figures that are known, as a flat dict of numbers for any logger."""
        flat = {field.name: getattr(self, field.name) for field in fields(self)}
        paddings, sources = flat.pop("column_padding"), flat.pop("by_source")
        if len(paddings) > 1:
            flat |= {f"padding_{column}": share for column, share in enumerate(paddings)}
        flat |= {f"real_{name}": volume for name, volume in sources.items()}
        return {prefix + key: value for key, value in flat.items() if value is not None}

    def __str__(self) -> str:
        parts = [
            f"padding {self.padding:.1%}",
            f"{self.batches:,.0f} batches of {self.min_size} to {self.max_size} items",
            f"largest {self.largest:,.6g}",
        ]
        if self.repeat_rate is not None:
            parts.append(f"repeat rate {self.repeat_rate:.1%}")
        if self.steps != self.batches:
            parts.append(f"straggler waste {self.straggler_waste:.1%}")
        if self.missing or self.repeated:
            parts.append(f"{self.missing:,} items missing, {self.repeated:,} repeated")
        return ", ".join(parts)


@dataclass(frozen=True)
class _Epoch:
    sizes: Indices
    real: Floats  # one sum a column
    longest: Floats  # a row a batch
    plan: Plan | None


def measure(
    lengths: Any,
    batches: Iterable[Any],
    *,
    epochs: int = 1,
    world_size: int = 1,
    sources: Any = None,
) -> Measurement:
    """Measure any iterable of index lists. A sampler of ours does not move.

    Args:
        lengths: One length, or one row of lengths, an item.
        batches: A sampler from any library, or a list of batches.
        epochs: How many passes to make. Two or more give the repeat rate.
        world_size: Take the batches as those of all ranks, step by step and rank by rank. A
            sampler of ours supplies the other ranks' batches itself.
        sources: One label an item, to get the volume drawn from each.

    >>> print(measure([1, 3, 4, 4], [[0, 1], [2, 3]]))
    padding 14.3%, 2 batches of 2 to 2 items, largest 8
    """
    ours = isinstance(batches, BatchSampler)
    table = lengths if ours and lengths is batches.lengths else as_lengths(lengths)  # type: ignore[attr-defined]
    world_size = whole("world_size", world_size)
    passes = []
    for plan in _passes(batches, whole("epochs", epochs), world_size, len(table)):
        if len(plan) % world_size:
            raise ValueError(f"{len(plan)} batches do not divide among {world_size} ranks")
        passes.append(_epoch_of(table, plan))
    return _summarise(passes, len(table), world_size, _Sources.of(sources, table))


class PaddingMeter:
    """Measures the batches of a running epoch.

    Args:
        lengths: The corpus's lengths, which `update_items` needs.
        world_size: Take the updates as those of all ranks, step by step and rank by rank.
        sources: One label an item, to get the volume drawn from each.

    >>> meter = PaddingMeter()
    >>> meter.update([3, 5])
    >>> meter.as_dict()["batching/padding"]
    0.2
    """

    def __init__(self, lengths: Any = None, *, world_size: int = 1, sources: Any = None) -> None:
        if lengths is None and sources is not None:
            raise ValueError("sources needs the corpus's lengths too")
        self._lengths = None if lengths is None else as_lengths(lengths)
        self._world_size = whole("world_size", world_size)
        self._sources = None if self._lengths is None else _Sources.of(sources, self._lengths)
        self._past: list[Plan] = []
        self._start()

    def _start(self) -> None:
        self._sizes: list[int] = []
        self._real: Any = 0.0
        self._longest: list[Any] = []
        self._indices: list[Indices] = []

    def update(self, lengths: Any, padded_to: float | None = None) -> None:
        """Count a batch by its items' lengths, padded to the longest or to ``padded_to``."""
        rows = as_lengths(lengths)
        rows = rows.reshape(len(rows), -1)
        longest = rows.max(axis=0)
        if padded_to is not None:
            if amount("padded_to", padded_to, zero=True) < longest[0]:
                raise ValueError(f"padded_to is {padded_to}, but an item has length {longest[0]:g}")
            longest[0] = padded_to
        self._sizes.append(len(rows))
        self._real = self._real + rows.sum(axis=0)
        self._longest.append(longest)

    def update_items(self, indices: Any, padded_to: float | None = None) -> None:
        """Count a batch by its indices, which also gives coverage and the repeat rate."""
        if self._lengths is None:
            raise ValueError("update_items needs the corpus's lengths: PaddingMeter(lengths)")
        batch = _as_plan([indices], len(self._lengths), len(self._sizes)).indices
        self.update(self._lengths[batch], padded_to)
        self._indices.append(batch)

    def next_epoch(self) -> None:
        """Start counting anew. The last few epochs are remembered for the repeat rate."""
        if plan := self._plan():
            self._past = [*self._past, plan][1 - _REMEMBERED :]
        self._start()

    def result(self) -> Measurement:
        """The figures of this epoch so far."""
        longest = np.array(self._longest).reshape(len(self._sizes), np.size(self._real))
        epoch = _Epoch(np.array(self._sizes, int), np.atleast_1d(self._real), longest, self._plan())
        count = 0 if self._lengths is None else len(self._lengths)
        return _summarise([epoch], count, self._world_size, self._sources, self._past)

    def as_dict(self, prefix: str = "batching/") -> dict[str, float]:
        """`result` as a flat dict of numbers for any logger."""
        return self.result().as_dict(prefix)

    def _plan(self) -> Plan | None:
        if not self._indices or len(self._indices) < len(self._sizes):
            return None
        return Plan(np.concatenate(self._indices), offsets_of(self._sizes))


@dataclass(frozen=True)
class _Sources:
    names: list[Any]
    codes: Indices
    lengths: Floats

    @classmethod
    def of(cls, sources: Any, lengths: Floats) -> _Sources | None:
        if sources is None:
            return None
        names, codes = as_labels("sources", sources)
        one_each("sources", codes, len(lengths))
        return cls(names, codes, columns(lengths)[0])

    def drawn(self, plans: list[Plan]) -> dict[Any, float]:
        indices = np.concatenate([plan.indices for plan in plans])
        volumes = np.bincount(self.codes[indices], self.lengths[indices], len(self.names))
        return dict(zip(self.names, (volumes / len(plans)).tolist(), strict=True))


def _passes(batches: Any, epochs: int, world_size: int, count: int) -> Iterator[Plan]:
    if isinstance(batches, BatchSampler):
        if len(batches.lengths) != count:
            raise ValueError(
                f"the sampler has {len(batches.lengths):,} items, lengths has {count:,}"
            )
        if world_size not in (1, batches.world_size):
            raise ValueError(f"world_size is {world_size}, the sampler's is {batches.world_size}")
        for epoch in range(batches.epoch, batches.epoch + epochs):
            yield batches.plan(epoch, all_ranks=world_size > 1)
        return
    if epochs > 1 and isinstance(batches, Iterator):
        raise ValueError(f"an iterator gives one pass, not {epochs}: pass the sampler itself")
    for epoch in range(epochs):
        if epochs > 1 and hasattr(batches, "set_epoch"):
            batches.set_epoch(epoch)
        yield _as_plan(batches, count)


def _as_plan(batches: Iterable[Any], count: int, first: int = 0) -> Plan:
    """Anyone's batches as a plan, checked against a corpus of ``count`` items."""
    if isinstance(batches, Plan):
        plan = batches
    else:
        # Copied at once, since a sampler may reuse its list.
        lists = [
            list(b) if isinstance(b, list) else as_array(f"batch {number}", b).tolist()
            for number, b in enumerate(batches, first)
        ]
        for number, batch in enumerate(lists, first):
            if not batch:
                raise ValueError(f"batch {number} is empty")
            for kind in set(map(type, batch)):
                if kind is bool or not issubclass(kind, int | np.integer):
                    raise TypeError(f"batch {number} holds a {kind.__name__}, not an index")
        indices = np.fromiter(chain.from_iterable(lists), np.int64)
        plan = Plan(indices, offsets_of([len(batch) for batch in lists]))
    if len(bad := np.flatnonzero((plan.indices < 0) | (plan.indices >= count))):
        number = first + plan.offsets.searchsorted(bad[0], "right") - 1
        raise ValueError(f"batch {number} has index {plan.indices[bad[0]]}, of {count:,} lengths")
    return plan


def _epoch_of(lengths: Floats, plan: Plan) -> _Epoch:
    real = np.array([plan.reduce(np.add, column).sum() for column in columns(lengths)])
    longest = np.stack([plan.reduce(np.maximum, column) for column in columns(lengths)], axis=1)
    return _Epoch(plan.sizes, real, longest, plan)


def _summarise(
    epochs: list[_Epoch],
    count: int,
    world_size: int,
    sources: _Sources | None,
    past: Iterable[Plan] = (),
) -> Measurement:
    def mean(value: int) -> float:
        return value / len(epochs) if value % len(epochs) else value // len(epochs)

    sizes = np.concatenate([epoch.sizes for epoch in epochs])
    volumes = sizes[:, None] * np.concatenate([epoch.longest for epoch in epochs])
    real, padded = np.sum([epoch.real for epoch in epochs], axis=0), volumes.sum(axis=0)
    paddings = tuple(map(_unused, real.tolist(), padded.tolist()))
    steps = volumes[: len(sizes) - len(sizes) % world_size, 0].reshape(-1, world_size)
    plans = [epoch.plan for epoch in epochs if epoch.plan is not None]
    distinct = [int(np.count_nonzero(np.bincount(plan.indices))) for plan in plans]
    return Measurement(
        padding=paddings[0],
        real=float(real[0]) / len(epochs),
        padded=float(padded[0]) / len(epochs),
        batches=mean(len(sizes)),
        steps=mean(len(steps)),
        items=mean(int(sizes.sum())),
        min_size=int(sizes.min()) if len(sizes) else 0,
        mean_size=float(sizes.mean()) if len(sizes) else 0.0,
        max_size=int(sizes.max(initial=0)),
        largest=float(volumes[:, 0].max(initial=0)),
        missing=count - min(distinct) if plans else None,
        repeated=max(
            (len(p.indices) - d for p, d in zip(plans, distinct, strict=True)), default=None
        ),
        repeat_rate=_repeat_rate(count, [*past, *plans]) if plans else None,
        straggler_waste=_unused(float(steps.sum()), float(steps.max(axis=1).sum()) * world_size),
        column_padding=paddings,
        by_source=sources.drawn(plans) if sources and plans else {},
    )


def _unused(used: float, available: float) -> float:
    # Sums in different orders differ in their last bits, which must not show as waste.
    return share if available and (share := (available - used) / available) > 1e-13 else 0.0


def _repeat_rate(count: int, plans: list[Plan]) -> float | None:
    if len(plans) < 2:
        return None
    homes = []  # for each epoch, each item's batch; -1 for none
    for plan in plans:
        homes.append(np.full(count, -1))
        homes[-1][plan.indices] = np.repeat(np.arange(len(plan)), plan.sizes)
    rates = []
    for first, second in combinations(homes, 2):
        sizes = np.bincount(first[first >= 0])
        if social := sizes[sizes > 1].sum():
            both, stride = (first >= 0) & (second >= 0), max(1, second.max() + 1)
            cells, together = np.unique(first[both] * stride + second[both], return_counts=True)
            mates = np.maximum(sizes[cells // stride] - 1, 1)
            rates.append((together * (together - 1) / mates).sum() / social)
    return float(np.mean(rates)) if rates else None
