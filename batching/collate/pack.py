"""Laying items end to end in rows, and taking a model's outputs apart again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Indices, offsets_of
from ..core.checks import as_array, check_int
from .dealing import Dealing, report
from .padding import Collator, Padding
from .rows import Layout, cheapest_layout, deal_into_rows
from .sizes import shapes_of


@dataclass(frozen=True)
class Rows:
    """The options of ``pack_collate``, in time steps."""

    length: int | None = None
    count: int | str | None = None
    gap: int = 0
    multiple: int | None = None

    @property
    def dealt(self) -> bool:
        """Whether the items are dealt into rows by their lengths, instead of in their order."""
        return self.length is None and self.count not in (None, 1)

    def place(self, lengths: Indices) -> Layout:
        """Where items of these lengths go."""
        gap = check_int("gap", self.gap, 0)
        multiple = check_int("pad_to_multiple", self.multiple or 1)
        count = self._checked_count()
        slots = lengths + -lengths % multiple
        if self.length is not None:
            return _fill_in_turn(slots, gap, check_int("row_length", self.length), count)
        if not self.dealt:
            starts = offsets_of(slots + gap)
            return Layout(1, int(starts[-1]) - gap, starts[:-1])

        gap += -gap % multiple  # so that every item starts on a multiple
        if count is None:
            layout = cheapest_layout(slots, gap)
        else:
            layout = deal_into_rows(slots, gap, count)
        # MXNet has no empty arrays, and a convolution takes none.
        return layout._replace(width=max(layout.width, multiple))

    def _checked_count(self) -> int | None:
        if not isinstance(self.count, str):
            return None if self.count is None else check_int("rows", self.count)
        if self.count != "auto":
            raise ValueError(f"rows must be a whole number or 'auto', got {self.count!r}")
        if self.length is not None:
            raise ValueError(
                "rows='auto' chooses the rows' length itself: leave out row_length, or leave out "
                "rows to get as many of that length as are needed"
            )
        return None


def _fill_in_turn(slots: Indices, gap: int, width: int, count: int | None) -> Layout:
    """Rows of a given width. An item that does not fit the present row starts the next."""
    row = used = 0
    starts = []
    for number, slot in enumerate(slots.tolist()):
        if slot > width:
            raise ValueError(
                f"item {number} of the batch has {slot} steps, more than row_length={width}"
            )
        if used + slot > width:
            row += 1
            used = 0
        starts.append(row * width + used)
        used += slot + gap
    if count is not None and row >= count:
        raise ValueError(
            f"the items need {row + 1} rows of {width} steps, and there are {count}: give the "
            "sampler each item's exact length, with any special tokens, and the same gap"
        )
    return Layout(count or row + 1, width, np.array(starts))


@dataclass(frozen=True)
class _Placed(Padding):
    """Puts the items at their places in the rows, instead of one in each."""

    starts: Any = None

    def fill(self, batch: Any, arrays: list[Any]) -> Any:
        joined = batch.reshape(batch.shape[0] * batch.shape[1], *batch.shape[2:])
        for start, array in zip(self.starts.tolist(), arrays, strict=True):
            if len(array):
                joined[start : start + len(array)] = array
        return batch


class _Packer(Collator):
    """Packs the fields that have the given ``lengths``, and pads the others."""

    def __init__(self, arrays: Collator, lengths: Indices, shape: Any, starts: Indices) -> None:
        self.wrap, self.join = arrays.wrap, arrays.join  # type: ignore[method-assign]
        self._lengths, self._shape, self._starts = lengths.tolist(), shape, starts

    def _sequences(self, arrays: list[Any], padding: Padding) -> tuple[Any, Any]:
        if list(map(len, arrays)) != self._lengths:
            return super()._sequences(arrays, padding)
        shape = (*self._shape, *max(arrays, key=len).shape[1:])
        placed = _Placed(padding.value, field=padding.field, starts=self._starts)
        return self.join(arrays, shape, placed), self.wrap(np.array(self._lengths))


def pack(
    arrays: Collator, items: Sequence[Any], rows: Rows, pad_value: Any, field: Any = None
) -> tuple[Any, dict[str, Any]]:
    """What ``pack_collate`` gives, with a framework's ``arrays``."""
    shapes = [dict(shapes_of(item)) for item in items]
    fields = [each for each in (shapes or [{}])[0] if all(each in item for item in shapes)]
    way = fields[0] if field is None and fields else field if type(field) is tuple else (field,)
    if way not in fields:
        named = "" if field is None else f" under {field!r}"
        raise ValueError(f"packing needs items that each hold an array or list of numbers{named}")
    lengths = np.array([item[way][0] for item in shapes], np.int64)
    count, width, starts = rows.place(lengths)
    shape = (count, width)
    if rows.dealt:
        report(Dealing(rows, int(lengths.sum()), shape))
    batch, padded = _Packer(arrays, lengths, shape, starts)(items, Padding(pad_value))
    segments, positions = np.zeros((2, shape[0] * shape[1]), np.int64)
    within = np.arange(lengths.sum()) - np.repeat(offsets_of(lengths)[:-1], lengths)
    steps = np.repeat(starts, lengths) + within
    segments[steps], positions[steps] = np.repeat(np.arange(len(items)) + 1, lengths), within
    edges = np.union1d(np.r_[starts, starts + lengths], np.arange(shape[0] + 1) * shape[1])
    packing: dict[str, Any] = {
        "segment_ids": segments.reshape(shape),
        "positions": positions.reshape(shape),
        "cu_seqlens": edges.astype(np.int32),
        "starts": starts,
        "lengths": lengths,
    }
    return batch, {name: arrays.wrap(x) for name, x in packing.items()} | {"field_lengths": padded}


def unpack(outputs: Any, packing: Mapping[str, Any]) -> list[Any]:
    """Each item's part of ``outputs``, whose first axes are rows and time, in the batch's order.

    Args:
        outputs: An array or tensor. If the model has shortened time by some factor, the items'
            places are scaled down likewise.
        packing: The second of the two results of ``pack_collate``.
    """
    count, width = packing["segment_ids"].shape
    if len(outputs.shape) < 2 or outputs.shape[0] != count:
        raise ValueError(
            f"outputs must have {count} rows, then time; got shape {tuple(outputs.shape)}"
        )
    starts, lengths = (as_array(name, packing[name]) for name in ("starts", "lengths"))
    rows = np.minimum(starts // max(1, width), count - 1)
    ends = np.stack([starts, starts + lengths]) - rows * width
    firsts, lasts = (ends * outputs.shape[1] // max(1, width)).tolist()
    each_row = list(outputs)  # indexing anew for each item would be slow to differentiate
    return [each_row[r][a:b] for r, a, b in zip(rows.tolist(), firsts, lasts, strict=True)]
