"""Finding the tensor that holds a batch's sequences, from the shapes of some batches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...collate.sizes import Field
from ...core.arrays import Floats
from .shapes import Shapes
from .units import PERTURBATION, Unit, unit_of

_WHISPER_SHAPES = ((80, 3000), (128, 3000))  # mels by frames, always for 30 s
_WHISPER_RATE = 100
_LONGEST_IN_SECONDS = 100  # whole lengths beyond this are in another unit
_MOST_ITEMS = 2048  # that a unit is derived from
_SAME_RATE = 0.05
_FEWEST_FOR_A_MULTIPLE = 4  # widths, as fewer share a divisor by chance
_FEWEST_FOR_A_FIXED_WIDTH = 3
_CLEARLY_LONGER = 1.25
_FEWEST_VALUES = 4097  # in a row of audio or features; fewer make an embedding of the item
_CLEAR_RANGE = 32  # frames
_LARGEST_FIXED_WIDTH = 256  # in lengths of the longest item; beyond that the unit is another


class Example(NamedTuple):
    """A batch: its items' lengths, the width that the plan gives it, and what was seen of it."""

    lengths: Floats
    planned_width: float
    shapes: Shapes


class Extent(NamedTuple):
    """A tensor's rows, their frames, and the frames that hold data, or NaN if that is unknown."""

    rows: int
    width: int
    data: float = math.nan


class ItemAxis(NamedTuple):
    """An axis of one of the items' arrays."""

    field: Field
    axis: int


@dataclass(frozen=True)
class Sequences:
    """Where a batch's sequences are.

    Attributes:
        field: The tensor; ``None`` for the rows that ``pack_collate`` reports.
        time_axis: Its axis of frames.
        row_axis: Its axis of rows; ``None`` if the items are joined end to end.
        unit: The frames in one unit of the lengths; ``None`` if that cannot be told.
        sources: The items' axes that add up to the frames with data.
        assumed: Whether the unit is only the likely one, since the width never changes.
    """

    field: Field | None
    time_axis: int = 1
    row_axis: int | None = 0
    unit: Unit | None = None
    sources: tuple[ItemAxis, ...] = ()
    assumed: bool = False

    def extent(self, shapes: Shapes) -> Extent | None:
        """The size of these sequences in a batch, if it has them."""
        if self.field is None:
            dealing = shapes.dealing
            return Extent(*dealing.shape, dealing.frames) if dealing else None
        shape = shapes.tensors.get(self.field, ())
        if len(shape) <= max(self.time_axis, self.row_axis or 0):
            return None
        rows = 1 if self.row_axis is None else shape[self.row_axis]
        width = shape[self.time_axis]
        data = 0 if self.sources else math.nan
        for field, axis in self.sources:
            axes = shapes.items.get(field, ())
            if len(axes) <= axis:
                return Extent(rows, width)
            sizes = axes[axis]
            if max(sizes) > width:  # the collate function has truncated them
                sizes = tuple(min(size, width) for size in sizes)
            data += sum(sizes)
        return Extent(rows, width, data)


@dataclass(frozen=True)
class _Candidate:
    """One way to read a tensor, with the examples that have it and its size in each."""

    place: Sequences
    examples: list[Example]
    shapes: np.ndarray

    @property
    def widths(self) -> Floats:
        return self.shapes[:, self.place.time_axis]

    @property
    def rows(self) -> Floats:
        if self.place.row_axis is None:
            return np.ones(len(self.shapes), int)
        return self.shapes[:, self.place.row_axis]

    @cached_property
    def counts(self) -> Floats:
        return np.array([len(example.lengths) for example in self.examples])

    @cached_property
    def longest(self) -> Floats:
        return np.array([example.lengths.max() for example in self.examples])

    @cached_property
    def values(self) -> float:
        """The tensor's number of values, in the mean."""
        return float(self.shapes.prod(axis=1, dtype=float).mean())

    @property
    def frame_shape(self) -> list[int]:
        """The sizes of its other axes, such as the number of mels."""
        taken = (self.place.time_axis, self.place.row_axis)
        return _frame_shape([n for axis, n in enumerate(self.shapes[0]) if axis not in taken])

    @property
    def rows_an_item(self) -> int:
        """2 for pairs of sequences, and so on; 1 unless every batch has the same number."""
        multiple = int(self.rows[0] // self.counts[0])
        return multiple if multiple and (self.rows == multiple * self.counts).all() else 1


def find_sequences(examples: list[Example], is_main: bool) -> Sequences | None:
    """The tensor that the lengths describe, by the surest evidence that there is.

    Transcripts grow with the audio too, so rough evidence counts only for the largest tensor, and
    only for the first column of the lengths, which ``is_main`` says that this is.
    """
    if is_main and all(example.shapes.dealing for example in examples):
        return _dealt_rows(examples)
    candidates = sorted(_candidates(examples), key=lambda each: -each.values)
    if not candidates:
        return None
    largest = [each for each in candidates if each.values == candidates[0].values]
    from_items = list(_by_the_items(examples, candidates))
    from_widths = list(_by_the_widths(candidates, largest))

    # Lengths that count the frames themselves leave no doubt.
    for found in from_items + from_widths:
        if found.unit == Unit(1):
            return found
    whisper = _as_whisper(candidates) if is_main else None
    if whisper:
        return whisper

    for exact in (True, False) if is_main else (True,):
        by_items = _first_with(from_items, exact)
        by_widths = _first_with(from_widths, exact)
        # The items tell more, unless the collate function has resampled them.
        if by_items and not (by_widths and _differ_in_rate(by_items, by_widths)):
            return by_items
        if by_widths:
            return by_widths
    return _of_fixed_width(candidates) if is_main else None


def _first_with(found: list[Sequences], exact: bool) -> Sequences | None:
    return next((each for each in found if each.unit and each.unit.exact == exact), None)


def _differ_in_rate(one: Sequences, other: Sequences) -> bool:
    assert one.unit and other.unit
    ratio = max(one.unit.rate, other.unit.rate) / min(one.unit.rate, other.unit.rate)
    return ratio > (1 + _SAME_RATE if one.unit.exact else PERTURBATION)


def _dealt_rows(examples: list[Example]) -> Sequences | None:
    frames = np.array([each.shapes.dealing.frames for each in examples if each.shapes.dealing])
    totals = np.array([each.lengths.sum() for each in examples])
    if not frames.sum() or not totals.sum():
        return None
    # The items' own sizes give the unit best. Otherwise each item has added its rounding to a sum.
    mean = Unit(float(frames.sum() / totals.sum()), exact=False)
    units = (unit for _, unit in _following_axes(examples))
    alike = (unit for unit in units if abs(unit.rate / mean.rate - 1) <= _SAME_RATE)
    return Sequences(None, unit=next(alike, None) or unit_of(frames, totals) or mean)


def _candidates(examples: list[Example]) -> Iterator[_Candidate]:
    """Each axis of each tensor that most of the batches have, as the axis of frames."""
    holders: dict[tuple[Field, int], list[Example]] = defaultdict(list)
    for example in examples:
        for field, shape in example.shapes.tensors.items():
            holders[field, len(shape)].append(example)

    for (field, axes), having in holders.items():
        if 2 * len(having) <= len(examples):
            continue
        shapes = np.array([example.shapes.tensors[field] for example in having])
        counts = np.array([len(example.lengths) for example in having])
        for time_axis in range(1, axes):
            yield _Candidate(Sequences(field, time_axis, 0), having, shapes)
        if (shapes[:, 0] == counts).all():
            continue  # its first axis is the items'
        time_first = axes > 1 and (shapes[:, 1] == counts).all()
        yield _Candidate(Sequences(field, 0, 1 if time_first else None), having, shapes)


def _is_sure(unit: Unit, sizes: Floats) -> bool:
    """Whether to believe a field that is not the largest. Short transcripts can fit by chance."""
    return unit.exact and (unit.rate == 1 or int(np.ptp(sizes)) >= _CLEAR_RANGE)


def _frame_shape(sizes: list[int]) -> list[int]:
    return sorted(size for size in sizes if size != 1)


def _following_axes(examples: list[Example]) -> Iterator[tuple[ItemAxis, Unit]]:
    """The items' axes that follow the lengths, the largest array first."""
    first = examples[0].shapes.items
    fields = sorted(first, key=lambda field: -math.prod(map(max, first[field])))
    for number, field in enumerate(fields):
        axes = len(first[field])
        having = [each for each in examples if len(each.shapes.items.get(field, ())) == axes]
        stride = 1 + sum(len(each.lengths) for each in having) // _MOST_ITEMS
        lengths = np.concatenate([each.lengths[::stride] for each in having])
        for axis in range(axes):
            sizes = np.array(
                [n for each in having for n in each.shapes.items[field][axis][::stride]]
            )
            unit = unit_of(sizes, lengths)
            if unit and (number == 0 or _is_sure(unit, sizes)):
                yield ItemAxis(field, axis), unit


def _by_the_items(examples: list[Example], candidates: list[_Candidate]) -> Iterator[Sequences]:
    """For each of the items' axes that follows the lengths, the tensor that it went into."""
    for source, unit in _following_axes(examples):
        holders = [each for each in candidates if _holds(each, source)]
        if not holders:
            continue
        named = [each for each in holders if _same_name(each, source)]
        holder = min(named or holders, key=lambda each: each.values)
        unit = _for_whole_items(unit, holder)
        yield replace(holder.place, unit=unit, sources=_all_sources(holder, source))


def _same_name(candidate: _Candidate, source: ItemAxis) -> bool:
    """Whether a tensor has the key that the items' array had."""
    keys = candidate.place.field or ()
    if source.field and isinstance(source.field[-1], str):
        return source.field[-1] in keys
    return bool(source.field) and keys[-1:] == source.field[-1:]


def _holds(candidate: _Candidate, source: ItemAxis) -> bool:
    """Whether a tensor has the form of the items' arrays, and room for them in every batch."""
    limit = candidate.widths.max() if _same_name(candidate, source) else math.inf
    sizes = zip(candidate.examples, candidate.rows, candidate.widths, strict=True)
    frame_shape = None
    for example, rows, width in sizes:
        axes = example.shapes.items.get(source.field, ())
        if len(axes) <= source.axis:
            continue
        if frame_shape is None:
            frame_shape = _frame_shape([max(n) for a, n in enumerate(axes) if a != source.axis])
        frames = axes[source.axis]
        if width == limit:  # a collate function may truncate
            frames = tuple(min(size, width) for size in frames)
        if width < max(frames) or rows * width < sum(frames):
            return False
    return frame_shape == candidate.frame_shape


def _all_sources(holder: _Candidate, source: ItemAxis) -> tuple[ItemAxis, ...]:
    """Where each of an item's several sequences has a row, as in preference data, all of them."""
    items = holder.examples[0].shapes.items
    axes = len(items.get(source.field, ()))
    alike = [ItemAxis(field, source.axis) for field in items if len(items[field]) == axes]
    if holder.rows_an_item == 1:
        return (source,)
    return tuple(alike) if len(alike) == holder.rows_an_item else ()


def _for_whole_items(unit: Unit, candidate: _Candidate) -> Unit:
    """Where an item has several rows, the unit that takes its length for that of all of them.

    A rate of 1 stays: those lengths are seen to count one row only.
    """
    if candidate.rows_an_item == 1 or unit.rate == 1:
        return unit
    rate = unit.rate * candidate.rows_an_item
    counts_frames = 1 - _SAME_RATE <= rate <= 2 and not (candidate.longest % 1).any()
    return Unit(1 if counts_frames else rate, unit.exact)


def _by_the_widths(candidates: list[_Candidate], largest: list[_Candidate]) -> Iterator[Sequences]:
    """The tensors whose sizes follow their batches' lengths."""
    for candidate in candidates:
        is_largest = any(candidate is each for each in largest)
        unit = _padded_unit(candidate, is_largest) or _joined_unit(candidate)
        if not unit or not (is_largest or _is_sure(unit, candidate.widths)):
            continue
        place = replace(candidate.place, unit=_for_whole_items(unit, candidate))
        first = ItemAxis(next(iter(candidate.examples[0].shapes.items), ()), 0)
        sources = _all_sources(candidate, first) if candidate.rows_an_item > 1 else ()
        is_source = bool(sources) and all(_holds(candidate, source) for source in sources)
        yield replace(place, sources=sources if is_source else ())


def _padded_unit(candidate: _Candidate, is_largest: bool) -> Unit | None:
    """The unit, if the tensor is as wide as its batch's longest item, or as the plan says."""
    if candidate.place.row_axis is None:
        return None
    widths = candidate.widths
    planned = np.array([example.planned_width for example in candidate.examples])
    unit = unit_of(widths, candidate.longest)
    if not (unit and unit.exact) and (planned != candidate.longest).any():
        unit = unit_of(widths, planned) or unit
    if unit and unit.exact:
        return unit

    # The collate function may round the widths up.
    multiple = math.gcd(*widths.tolist())
    if multiple > 1 and len(widths) >= _FEWEST_FOR_A_MULTIPLE and np.ptp(widths):
        rounded = unit_of(widths, candidate.longest, multiple)
        if rounded and (is_largest or rounded.rate == 1):
            return rounded
    return unit


def _joined_unit(candidate: _Candidate) -> Unit | None:
    """The unit, if the tensor holds the items end to end."""
    if (candidate.rows != 1).any():
        return None
    totals = np.array([example.lengths.sum() for example in candidate.examples])
    return unit_of(candidate.widths, totals)


def _as_whisper(candidates: list[_Candidate]) -> Sequences | None:
    """Whisper's features. Their width says nothing of the unit, but it is well known."""
    for candidate in candidates:
        shapes = {tuple(shape) for shape in candidate.shapes[:, 1:].tolist()}
        if candidate.place.time_axis != 2 or not shapes <= set(_WHISPER_SHAPES):
            continue
        whole = not (candidate.longest % 1).any()
        if not whole or candidate.longest.max() <= _LONGEST_IN_SECONDS:
            return replace(candidate.place, unit=Unit(_WHISPER_RATE), assumed=True)
    return None


def _of_fixed_width(candidates: list[_Candidate]) -> Sequences | None:
    """The largest tensor of tokens or frames, if its width stays while the plan's changes."""
    plain = [each for each in candidates if each.shapes.shape[1] in (2, 3)]
    plain = [each for each in plain if each.place.row_axis is not None]
    readings = [each for each in plain if each.place.field == plain[0].place.field]
    if not readings or any(np.ptp(each.widths) for each in readings):
        return None
    examples = readings[0].examples
    planned = [example.planned_width for example in examples]
    if len(planned) < _FEWEST_FOR_A_FIXED_WIDTH or max(planned) < _CLEARLY_LONGER * min(planned):
        return None

    # Whole lengths that fit into the width most likely count its frames.
    if not any((example.lengths % 1).any() for example in examples):
        longest = readings[0].longest.max()
        for reading in readings:
            if longest <= reading.widths[0] <= _LARGEST_FIXED_WIDTH * longest:
                return replace(reading.place, unit=Unit(1), assumed=True)
    widest = max(readings, key=lambda each: each.widths[0])
    return widest.place if widest.values / widest.rows.mean() >= _FEWEST_VALUES else None
