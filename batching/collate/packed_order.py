"""The order of the frames in PyTorch's ``PackedSequence``, and its division into segments."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from ..core.arrays import Indices

# Some time steps that run as one plain batch: how many they are, and the rows.
Segment = tuple[int, int]


class PackedOrder:
    """All first frames, from the longest item to the shortest, then all second frames, and so on.

    An item's rank is its index from the longest. A place is an index among all frames. No array
    here is longer than the number of frames.

    Attributes:
        batch_sizes: The number of items at each time step.
        sizes: The same as a list.
        items: The number of items, none of which is empty.
        steps: The length of the longest item.
        frames: The sum of the lengths.
    """

    def __init__(self, batch_sizes: Indices) -> None:
        self.batch_sizes = batch_sizes
        self.sizes: list[int] = batch_sizes.tolist()
        self.items = self.sizes[0]
        self.steps = len(self.sizes)
        self.frames = sum(self.sizes)

    @classmethod
    def of_lengths(cls, lengths: Indices) -> PackedOrder:
        """The order for items of these lengths, of which at least one is not 0."""
        at_most = np.bincount(lengths).cumsum()
        return cls(len(lengths) - at_most[:-1])

    @property
    def is_rectangular(self) -> bool:
        """Whether all items have one length."""
        return self.sizes[-1] == self.items

    @cached_property
    def lengths(self) -> Indices:
        """Each item's length, by rank."""
        return (-self.batch_sizes).searchsorted(-np.arange(self.items))

    @cached_property
    def times(self) -> Indices:
        """Each frame's time step."""
        return np.arange(self.steps).repeat(self.batch_sizes)

    @cached_property
    def ranks(self) -> Indices:
        """The rank of each frame's item."""
        return np.arange(self.frames) - self._offsets.repeat(self.batch_sizes)

    @cached_property
    def mirrored(self) -> Indices:
        """For each frame, the place that is as far from its item's other end."""
        return self._offsets[self.lengths[self.ranks] - 1 - self.times] + self.ranks

    @cached_property
    def last(self) -> Indices:
        """The place of each item's last frame."""
        return self._offsets[self.lengths - 1] + np.arange(self.items)

    @cached_property
    def previous(self) -> Indices:
        """The place of each frame's predecessor. A first frame has its own place."""
        return self._offsets[np.maximum(self.times - 1, 0)] + self.ranks

    def places(self, starts: Indices, stride: int) -> Indices:
        """Where each frame lies in another array, in which the items, by rank, have ``starts``."""
        return starts[self.ranks] + stride * self.times

    def segments(self, call_cost: float, width_bits: int = 64) -> list[Segment]:
        """Cut time wherever a segment would otherwise pad more frames than a call costs.

        A segment has a row for each item that has not ended before it. At no cost, none is padded.
        All widths but the last are rounded down to their leading ``width_bits``.
        """
        segments = []
        start = step = padding = 0
        while step < self.steps:
            padding += self.sizes[start] - self.sizes[step]
            if padding <= call_cost:
                step += 1
                continue
            width = step - start
            width -= width % (1 << max(0, width.bit_length() - width_bits))
            segments.append((width, self.sizes[start]))
            start = step = start + width
            padding = 0
        return [*segments, (self.steps - start, self.sizes[start])]

    def places_in_segments(self, segments: list[Segment]) -> Indices:
        """Where each frame lies, if the segments' arrays of (time, rows) are joined end to end."""
        widths, rows = zip(*segments, strict=True)
        rows_by_step = np.repeat(rows, widths)
        return (rows_by_step.cumsum() - rows_by_step)[self.times] + self.ranks

    @cached_property
    def _offsets(self) -> Indices:
        return self.batch_sizes.cumsum() - self.batch_sizes
