"""Where each item's frames lie in a recurrent layer's input, once that has been checked."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Indices
from ..core.checks import as_array
from .rows import Layout
from .unpack import places_at_width

_LONGEST = 2**53


class Frames(NamedTuple):
    """The real frames of an array whose first two axes have been merged.

    Frame ``t`` of item ``i`` is at the place ``starts[i] + t * stride``.

    Attributes:
        lengths: Each item's number of frames.
        starts: The place of each item's first frame.
        stride: How far each frame is from the one before it.
        size: The number of all frames, padding included.
    """

    lengths: Indices
    starts: Indices
    stride: int
    size: int

    @classmethod
    def time_first(cls, layout: Layout, lengths: Indices) -> Frames:
        """The frames of a layout, in an array of (time, rows)."""
        rows, times = np.divmod(layout.starts, layout.width)
        return cls(lengths, times * layout.rows + rows, layout.rows, layout.rows * layout.width)

    def places(self) -> Indices:
        """The place of every frame: those of the first item in order, then the second's."""
        earlier = self.lengths.cumsum() - self.lengths
        times = np.arange(self.lengths.sum()) - earlier.repeat(self.lengths)
        return self.starts.repeat(self.lengths) + times * self.stride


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
    if np.count_nonzero(lengths > width):
        item = int(lengths.argmax())
        raise ValueError(
            f"lengths[{item}] is {lengths[item]}, but inputs has {width} time steps: if a layer in "
            "front has shortened time, shorten the lengths likewise"
        )
    if batch_first:
        return Frames(lengths, np.arange(items) * width, 1, items * width)
    return Frames(lengths, np.arange(items), items, items * width)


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

    starts, lengths = places_at_width(packing, shape[1])
    return Frames(lengths, starts, 1, rows * shape[1])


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


def _whole_numbers(name: str, values: Any) -> Indices:
    array = as_array(name, values)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(
            f"{name} must hold one number for each item, got {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "f" and len(array):
        raise TypeError(
            f"{name} must be integers, but holds floating-point numbers such as {array[0]}. If "
            "they are relative to the batch's width, as SpeechBrain's are, multiply them by the "
            "number of time steps, round them, and convert them to integers"
        )
    if np.count_nonzero(array < 0):
        item = int(array.argmin())
        raise ValueError(f"{name}[{item}] is {array[item]}, but must be at least 0")
    if array.dtype != np.int64:  # a number that would wrap around is too long for any input
        array = np.minimum(array.astype(np.float64), _LONGEST).astype(np.int64)
    return array
