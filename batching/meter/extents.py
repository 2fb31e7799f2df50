"""How much of a tensor holds data, where its shape is that of the items' arrays, padded."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..collate.sizes import Field, ItemAxes


class Extent(NamedTuple):
    """A tensor's size and its content, in frames: whatever its time axis counts."""

    rows: int
    width: int
    sequences: int
    frames: int
    shortest: int
    longest: int

    @classmethod
    def of(cls, rows: int, width: int, sizes: Sequence[int]) -> Extent:
        """The extent of a tensor that holds sequences of these sizes."""
        return cls(rows, width, len(sizes), sum(sizes), min(sizes), max(sizes))

    @property
    def is_tight(self) -> bool:
        """Whether it is padded to its longest sequence, or holds them all with no padding."""
        if self.rows == 1:
            return self.width == self.frames
        return self.rows == self.sequences and self.width == self.longest


class Origin(NamedTuple):
    """A tensor, with the items' array and the time axis that may have gone into it.

    The last two are ``None`` where the tensor's content was reported.
    """

    tensor: Field
    field: Field | None = None
    axis: int | None = None

    @property
    def name(self) -> str:
        """The tensor as the user would index it."""
        return "batch" + "".join(f"[{key!r}]" for key in self.tensor)


def matches(
    tensors: dict[Field, tuple[int, ...]], items: ItemAxes
) -> Iterator[tuple[Origin, Extent]]:
    """Every way in which a tensor can be one of the items' arrays, padded or joined.

    One batch leaves several by chance. Only the true ones hold in every batch.
    """
    for field, axes in items.items():
        varying = [axis for axis, sizes in enumerate(axes) if sizes.count(sizes[0]) < len(sizes)]
        if len(varying) > 1:
            continue
        for axis in varying or range(len(axes)):
            frame = [sizes[0] for other, sizes in enumerate(axes) if other != axis]
            for tensor, shape in tensors.items():
                extent = _extent_in(shape, frame, axes[axis])
                if extent:
                    yield Origin(tensor, field, axis), extent


def _extent_in(shape: tuple[int, ...], frame: list[int], sizes: Sequence[int]) -> Extent | None:
    width = _axis_left(shape, [len(sizes), *frame])
    if width is not None and width >= max(sizes):
        return Extent.of(len(sizes), width, sizes)
    width = _axis_left(shape, frame)
    if width == sum(sizes):
        return Extent.of(1, width, sizes)
    return None


def _axis_left(shape: tuple[int, ...], known: list[int]) -> int | None:
    """The one axis beside the ``known`` ones, in any order and ignoring axes of size 1."""
    left = [size for size in shape if size != 1]
    for size in known:
        if size in left:
            left.remove(size)
        elif size != 1:
            return None
    if len(left) > 1:
        return None
    return left[0] if left else 1
