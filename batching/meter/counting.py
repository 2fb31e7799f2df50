"""Choosing the tensor that each column of lengths describes, or finding that there is none.

Nothing is fitted. A tensor counts only if every batch agrees on what it holds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..collate.sizes import Field
from .extents import Extent, Origin, matches
from .shapes import Shapes

RECENT_BATCHES = 8  # that choose the tensor while an epoch is still running


class Reading(NamedTuple):
    """What is kept of one batch.

    Attributes:
        items: Their number.
        totals: The sum of each column of their lengths.
        longest: The maximum of each.
        tensors: The shape of each array in the batch.
        extents: What those arrays may hold.
        measured: The padded size of the first columns, by the user's ``measure``.
        bulk: The number of values in the largest of the items' fields, if they have several.
    """

    items: int
    totals: list[float]
    longest: list[float]
    tensors: dict[Field, tuple[int, ...]]
    extents: dict[Origin, Extent]
    measured: list[float]
    bulk: int

    @classmethod
    def of(cls, lengths: list[list[float]], shapes: Shapes) -> Reading:
        """Read a batch whose items have these columns of lengths."""
        if isinstance(shapes.measured, str):
            raise ValueError(
                "measure must give a batch's padded size, as a number or one for each column of "
                f"the lengths, and it failed: {shapes.measured}"
            )
        extents = {Origin(tensor): extent for tensor, extent in shapes.reported.items()}
        if not extents:
            extents = dict(matches(shapes.tensors, shapes.items))
        elif len(shapes.tensors) > len(extents) and (others := _unreported(shapes)):
            extents.update(matches(others, shapes.items))
        totals = list(map(sum, lengths))
        longest = list(map(max, lengths))
        measured = shapes.measured or []
        bulk = max(map(_values_in, shapes.items.values())) if len(shapes.items) > 1 else 0
        return cls(len(lengths[0]), totals, longest, shapes.tensors, extents, measured, bulk)

    def has_lengths(self, origin: Origin, column: int) -> bool:
        """Whether the lengths count this tensor's frames themselves."""
        extent = self.extents[origin]
        return extent.frames == self.totals[column] and extent.longest == self.longest[column]


def _values_in(axes: tuple[tuple[int, ...], ...]) -> int:
    """The values in one field of all items, whose arrays differ along one axis."""
    return math.prod(map(sum, axes)) // len(axes[0]) ** (len(axes) - 1)


def _unreported(shapes: Shapes) -> dict[Field, tuple[int, ...]]:
    """The other tensors, without those of one number an item, such as the lengths."""
    tensors = shapes.tensors.items()
    return {path: shape for path, shape in tensors if shape[1:] and path not in shapes.reported}


def choose_origins(readings: Sequence[Reading]) -> dict[int, Origin] | None:
    """The tensor of each column that ``measure`` leaves open; ``None`` if one cannot be told."""
    origins = _origins_in_all(readings)
    chosen: dict[int, Origin] = {}
    in_another_unit = []
    for column in range(len(readings[0].measured), len(readings[0].totals)):
        alike = [each for each in origins if all(r.has_lengths(each, column) for r in readings)]
        if alike:
            chosen[column] = min(alike, key=lambda each: _rank(each, readings))
        else:
            in_another_unit.append(column)
    if not in_another_unit:
        return chosen

    # Lengths in another unit, such as seconds, describe the largest tensor. Two could be swapped.
    if len(in_another_unit) > 1 or readings[0].measured:
        return None
    (column,) = in_another_unit
    largest = _largest_tensors(readings, but={origin.tensor for origin in chosen.values()})
    origins = [each for each in origins if each.tensor in largest]
    origin = _only_one([each for each in origins if _varies(each, column, readings)], readings)
    if origin is None or length_of_a_frame(origin, column, readings) is None:
        return None
    return chosen | {column: origin}


def _origins_in_all(readings: Sequence[Reading]) -> list[Origin]:
    """The origins that every batch has, and whose width nothing but padding explains."""
    shared = [each for each in readings[0].extents if all(each in r.extents for r in readings)]
    tight = [each for each in shared if all(r.extents[each].is_tight for r in readings)]
    explained = {origin.tensor for origin in tight}
    return [
        origin
        for origin in shared
        if origin.field is None
        or origin in tight
        or (origin.tensor not in explained and _is_rounded_up(origin, readings))
    ]


def _is_rounded_up(origin: Origin, readings: Sequence[Reading]) -> bool:
    """Whether the widths are rounded to one multiple, or fixed. Resampled items are neither."""
    extents = [reading.extents[origin] for reading in readings]
    if any(extent.rows != extent.sequences for extent in extents):
        return False
    if len({extent.longest for extent in extents}) == 1:
        # Any width fits one size, so only lengths in the tensor's own unit are believed.
        return readings[0].has_lengths(origin, 0)
    multiple = math.gcd(*(extent.width for extent in extents))
    return all(extent.width - max(extent.longest, 1) < multiple for extent in extents)


def _rank(origin: Origin, readings: Sequence[Reading]) -> tuple[bool, int]:
    """Among tensors with the same lengths, a reported one is surest, and then the narrowest."""
    padded = sum(r.extents[origin].rows * r.extents[origin].width for r in readings)
    return origin.field is not None, padded


def _largest_tensors(readings: Sequence[Reading], but: set[Field]) -> set[Field]:
    values: dict[Field, int] = {}
    for reading in readings:
        for tensor, shape in reading.tensors.items():
            if tensor not in but:
                values[tensor] = values.get(tensor, 0) + math.prod(shape)
    most = max(values.values(), default=0)
    largest = {tensor for tensor in values if values[tensor] == most}
    if most >= sum(reading.bulk for reading in readings):
        return largest
    # The items' largest field was not padded. A tensor without features would be the labels.
    return {tensor for tensor in largest if len(readings[0].tensors.get(tensor, ())) > 2}


def _varies(origin: Origin, column: int, readings: Sequence[Reading]) -> bool:
    """Items of one size for unlike lengths were padded or cropped before the loader saw them."""
    extents = [reading.extents[origin] for reading in readings]
    if min(extent.shortest for extent in extents) < max(extent.longest for extent in extents):
        return True
    length = readings[0].longest[column]
    return all(math.isclose(r.totals[column], r.items * length) for r in readings)


def _only_one(origins: list[Origin], readings: Sequence[Reading]) -> Origin | None:
    """The surest of these origins, unless another that is as sure gives other figures."""
    reported = [each for each in origins if each.field is None]
    namesakes = [each for each in origins if each.field and each.field[-1:] == each.tensor[-1:]]
    origins = reported or namesakes or origins
    for other in origins[1:]:
        if any(_fill(r.extents[other]) != _fill(r.extents[origins[0]]) for r in readings):
            return None
    return origins[0] if origins else None


def _fill(extent: Extent) -> float:
    return extent.frames / (extent.rows * extent.width or 1)


def length_of_a_frame(origin: Origin, column: int, readings: Sequence[Reading]) -> float | None:
    """The lengths' total over the frames' total, which puts volumes in the unit of the lengths.

    The share of padding does not depend on it. It is unknown where the collate function drops or
    repeats items, unless the lengths are seen to count frames.
    """
    pairs = [(reading.extents[origin], reading) for reading in readings]
    frames = sum(extent.frames for extent, _ in pairs)
    total = sum(reading.totals[column] for reading in readings)
    if frames in (0, total) or any(0 < e.longest == r.longest[column] for e, r in pairs):
        return 1.0
    # Empty rows fill a batch up to a fixed shape.
    if all(extent.sequences == reading.items or not extent.shortest for extent, reading in pairs):
        return total / frames
    return None
