"""Where each item's frames lie in a recurrent layer's input, once that has been checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Indices
from ..core.checks import as_array
from .rows import Layout

_LONGEST = 2**53


class Frames(NamedTuple):
    """The real frames of an array whose first two axes have been merged.

    Frame ``t`` of item ``i`` is at the place ``starts[i] + steps[t]``.

    Attributes:
        lengths: Each item's number of frames.
        starts: The place of each item's first frame.
        steps: How far each frame is from the first, for as many as the longest item has.
        size: The number of all frames, padding included.
    """

    lengths: Indices
    starts: Indices
    steps: Indices
    size: int

    @classmethod
    def time_first(cls, layout: Layout, lengths: Indices) -> Frames:
        """The frames of a layout, in an array of (time, rows)."""
        rows, times = np.divmod(layout.starts, layout.width)
        steps = np.arange(lengths.max(initial=0)) * layout.rows
        return cls(lengths, times * layout.rows + rows, steps, layout.rows * layout.width)

    def is_real(self) -> Indices:
        """A table of items by time, which is true within each item's length."""
        return np.arange(len(self.steps)) < self.lengths[:, None]

    def places(self) -> Indices:
        """The place of every frame: those of the first item in order, then the second's."""
        return (self.starts[:, None] + self.steps)[self.is_real()]

    def ends(self, reverse: bool) -> tuple[Indices, Indices]:
        """The items that are not empty, and the place of the frame that each is read to last."""
        items = np.flatnonzero(self.lengths)
        if reverse:
            return items, self.starts[items]
        return items, self.starts[items] + self.steps[self.lengths[items] - 1]

    def frames_read_after(self, reverse: bool) -> tuple[Indices, Indices]:
        """For each of the `places`, its item, and how many of that one's frames are read later."""
        items, times = np.nonzero(self.is_real())
        if reverse:
            return items, times
        return items, self.lengths[items] - 1 - times


def check_features(shape: tuple[int, ...], axes: int, features: int) -> None:
    """Refuse an input of the wrong shape. With 0 ``features``, any number of them will do."""
    if len(shape) != axes:
        raise ValueError(
            f"inputs must have {axes} axes, with the features last; got shape {tuple(shape)}"
        )
    if features and shape[-1] != features:
        raise ValueError(
            f"the layer takes {features} features, but the last axis of inputs has {shape[-1]} "
            f"(shape {tuple(shape)})"
        )


def frames_of(shape: tuple[int, ...], lengths: Any, batch_first: bool, option: str) -> Frames:
    """The frames of a padded batch, or of rows if ``lengths`` is their ``packing``.

    ``option`` is the framework's way to build a layer that takes the items' axis first.
    """
    if lengths is None:
        raise TypeError("give lengths: one for each item, or the packing from pack_collate")
    if isinstance(lengths, Mapping):
        return _frames_of_rows(shape, lengths)
    lengths = _whole_numbers("lengths", lengths)
    items, width = shape[:2] if batch_first else shape[1::-1]
    if len(lengths) != items:
        axes = "(items, time, features)" if batch_first else "(time, items, features)"
        message = (
            f"there are {len(lengths)} lengths for {items} items: the layer reads inputs of shape "
            f"{tuple(shape)} as {axes}"
        )
        if len(lengths) == width and not batch_first:
            message += f". pad_collate puts the items first, so build the layer with {option}"
        raise ValueError(message)
    longest = int(lengths.max(initial=0))
    if longest > width:
        item = int(lengths.argmax())
        raise ValueError(
            f"lengths[{item}] is {lengths[item]}, but inputs has {width} time steps: if a layer in "
            "front has shortened time, shorten the lengths likewise"
        )
    if batch_first:
        return Frames(lengths, np.arange(items) * width, np.arange(longest), items * width)
    return Frames(lengths, np.arange(items), np.arange(longest) * items, items * width)


def _frames_of_rows(shape: tuple[int, ...], packing: Mapping[str, Any]) -> Frames:
    if not {"segment_ids", "starts", "lengths"} <= packing.keys():
        raise TypeError(
            f"lengths is a dict of {list(packing)}, but not the packing from pack_collate: give "
            "the lengths of the one field that inputs holds"
        )
    rows, packed_width = packing["segment_ids"].shape
    if shape[0] != rows:
        raise ValueError(
            f"the packing has {rows} rows, so inputs must have that many, then time, whatever the "
            f"layer's own layout; got shape {tuple(shape)}"
        )
    starts = _whole_numbers("the packing's starts", packing["starts"])
    lengths = _whole_numbers("the packing's lengths", packing["lengths"])
    if len(starts) != len(lengths):
        raise ValueError(f"the packing has {len(starts)} starts, but {len(lengths)} lengths")
    starts = np.where(lengths > 0, starts, 0)
    _check_within_rows(starts, lengths, rows, packed_width)

    width = shape[1]
    if width != packed_width:
        _check_scalable(starts, packed_width, width)
        starts = starts * width // packed_width
        lengths = lengths * width // packed_width
    return Frames(lengths, starts, np.arange(lengths.max(initial=0)), rows * width)


def _check_within_rows(starts: Indices, lengths: Indices, rows: int, width: int) -> None:
    """Refuse a packing that has been edited, so that items leave their rows or overlap."""
    items = np.flatnonzero(lengths)
    items = items[starts[items].argsort()]
    ends = starts[items] + lengths[items]
    row_ends = (starts[items] // max(1, width) + 1) * width
    following = np.append(starts[items[1:]], rows * width)
    misplaced = items[ends > np.minimum(row_ends, following)]
    if len(misplaced):
        raise ValueError(
            f"item {misplaced[0]} of the packing runs past its row or into the next item: pass the "
            "packing as pack_collate gave it"
        )


def _check_scalable(starts: Indices, packed_width: int, width: int) -> None:
    """Refuse rows whose time has changed, unless every item still starts on a frame."""
    if width and packed_width:
        stretched = width % packed_width == 0
        stride, rest = divmod(packed_width, width)
        if stretched or not (rest or (starts % stride).any()):
            return
    raise ValueError(
        f"the rows were packed with {packed_width} time steps and now have {width}, so the items' "
        "borders fall between frames: give pack_collate a gap and a pad_to_multiple that are "
        "multiples of the total stride in front, and pad convolutions so that they divide time by "
        "exactly that stride"
    )


def _whole_numbers(name: str, values: Any) -> Indices:
    array = as_array(name, values)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must hold one number for each item, got {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "f":
        wrong = ~np.isfinite(array) | (array != np.floor(array)) | (array < 0)
    else:
        wrong = array < 0
    if np.count_nonzero(wrong):
        item = int(wrong.argmax())
        raise ValueError(
            f"{name}[{item}] is {array[item]}, but must be a whole number of frames, at least 0"
        )
    if array.dtype != np.int64:  # a number that would wrap around is too long for any input
        array = np.minimum(array.astype(np.float64), _LONGEST).astype(np.int64)
    return array
