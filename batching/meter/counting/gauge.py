"""Learning from a loader's first batches which tensors to count, and then counting them."""

from __future__ import annotations

from typing import NamedTuple

from ...core.arrays import Floats, columns
from ...core.checks import warn_user
from ...core.cost import Cost
from .overruns import Limits
from .search import Example, Extent, Sequences, find_sequences
from .shapes import Shapes

# The search is repeated until it has had enough batches, of lengths that differ enough. Sorted
# batches may take long to differ. After that it is repeated only for much longer items.
_ENOUGH_BATCHES = 32
_ENOUGH_RANGE = 1.5
_MOST_BATCHES = 1024


class _Sized(NamedTuple):
    """For each column of the lengths, the tensor that was read and its size."""

    found: list[Sequences | None]
    extents: tuple[Extent | None, ...]


Reading = Shapes | _Sized  # all shapes are kept only while the search goes on


class Gauge:
    """Reads the size of each batch off its shapes, and warns once if it defies the plan.

    Args:
        cost: What the sampler planned with.
        sorts: Whether the sampler groups items by length.
    """

    def __init__(self, cost: Cost, sorts: bool) -> None:
        self._cost = cost
        self._sorts = sorts
        self._limits: list[Limits] = []
        self._examples: list[list[Example]] = []  # for each column
        self._found: list[Sequences | None] = []
        self._searched = 0  # the number of examples at the latest search
        self._longest = 0.0  # of their items
        self._settled = False
        self._warned = False

    @property
    def found(self) -> list[Sequences | None]:
        """For each column of the lengths, its tensor; ``None`` where none could be found."""
        if not self._settled and self._examples and self._searched < len(self._examples[0]):
            self._search()
        return self._found

    @property
    def is_settled(self) -> bool:
        """Whether it has stopped searching."""
        return self._settled

    @property
    def dealing_options(self) -> object:
        """The options with which ``pack_collate`` dealt the first batch into rows, if it did."""
        dealing = self._examples[0][0].shapes.dealing if self._examples else None
        return dealing and dealing.options

    def read(self, lengths: Floats, shapes: Shapes) -> Reading:
        """Take note of a batch whose items have these lengths."""
        if self._settled and not self._is_much_longer(lengths):
            extents = self.extents(shapes)
            if not self._warned and self._may_exceed(extents, len(lengths)):
                self._warn(self._as_examples(lengths, shapes))
            return _Sized(self._found, extents)

        if not self._examples:
            count = len(columns(lengths))
            self._examples = [[] for _ in range(count)]
            self._limits = [Limits(self._cost, column, self._sorts) for column in range(count)]
        for examples, new in zip(self._examples, self._as_examples(lengths, shapes), strict=True):
            examples += new
        if self._settled or len(self._examples[0]) >= 2 * self._searched:
            self._search()
        return shapes

    def extents(self, reading: Reading) -> tuple[Extent | None, ...]:
        """A batch's size in each column, by the best answer so far."""
        if isinstance(reading, Shapes):
            return tuple([each.extent(reading) if each else None for each in self.found])
        if reading.found is self._found:
            return reading.extents
        # A later search may have settled on another tensor. The batch then counts as unseen.
        sizes = zip(reading.extents, reading.found, self._found, strict=True)
        return tuple(size if _same_place(old, new) else None for size, old, new in sizes)

    def _is_much_longer(self, lengths: Floats) -> bool:
        """Whether a batch can tell the unit more exactly, as after batches of short items."""
        return max(columns(lengths)[0].tolist()) > _ENOUGH_RANGE * self._longest

    def _as_examples(self, lengths: Floats, shapes: Shapes) -> list[list[Example]]:
        examples = []
        for column, values in enumerate(columns(lengths)):
            planned = self._cost.widths(values.max(keepdims=True), column)
            examples.append([Example(values, float(planned[0]), shapes)])
        return examples

    def _search(self) -> None:
        self._searched = len(self._examples[0])
        self._found = [
            find_sequences(examples, is_main=column == 0)
            for column, examples in enumerate(self._examples)
        ]
        widths = [example.planned_width for example in self._examples[0]]
        varied = max(widths) >= _ENOUGH_RANGE * min(widths)
        self._longest = max(example.lengths.max() for example in self._examples[0])
        self._settled = self._searched >= (_ENOUGH_BATCHES if varied else _MOST_BATCHES)
        if not self._warned:
            self._warn([[] for _ in self._examples])

    def _may_exceed(self, extents: tuple[Extent | None, ...], items: int) -> bool:
        for limits, sequences, extent in zip(self._limits, self._found, extents, strict=True):
            unit = sequences and sequences.unit
            if extent and unit and limits.may_exceed(extent, unit, items):
                return True
        return False

    def _warn(self, latest: list[list[Example]]) -> None:
        """Judge the examples, and with them the ``latest`` batch in each column."""
        for column, sequences in enumerate(self._found):
            examples = self._examples[column] + latest[column]
            complaint = sequences and self._limits[column].complaint(sequences, examples)
            if complaint:
                self._warned = True
                warn_user(complaint)
                return


def _same_place(one: Sequences | None, other: Sequences | None) -> bool:
    if one is None or other is None:
        return False
    return (one.field, one.time_axis) == (other.field, other.time_axis)
