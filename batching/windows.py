"""Cutting long recordings or documents into overlapping pieces, and joining their results."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .core.arrays import offsets_of, ranks_in_runs
from .core.checks import as_lengths, check_count, check_number, warn_user

_ROUNDED_UP = 1  # the most frames that a piece's output may have beyond its length times the rate
_LOST_AT_EDGES = 2.5  # and the most that it may lack
_FRACTIONS = (1, 1 / 2, 1 / 4)  # of the usual rates, such as 50, 12.5 and 31.25 frames a second


class Windows:
    """Cuts long items into overlapping pieces. Give its `lengths` to any sampler.

    An item that fits stays whole. A longer one is cut into the fewest pieces of equal length, so
    there is no tiny last one. If all lengths and both options are whole numbers, so are the cuts.

    Args:
        lengths: One length per item, in seconds, frames or tokens.
        size: The longest that a piece may be.
        overlap: What two neighbouring pieces share.

    Attributes:
        items: For each piece, the index of its item.
        starts: Where it starts in that item.
        stops: Where it ends.
        lengths: Its length.

    >>> windows = Windows([4, 20], size=8, overlap=2)
    >>> windows.items.tolist(), windows.starts.tolist(), windows.stops.tolist()
    ([0, 1, 1, 1], [0, 0, 6, 12], [4, 8, 14, 20])
    """

    def __init__(self, lengths: Any, size: float, overlap: float = 0) -> None:
        self._totals = totals = as_lengths(lengths)
        size, overlap = check_number("size", size), check_number("overlap", overlap, zero=True)
        if totals.ndim > 1:
            raise ValueError("Windows needs one length an item, not rows of lengths")
        if overlap >= size:
            raise ValueError(f"overlap must be below size={size:g}, got {overlap:g}")
        counts = np.ceil((totals - overlap) / (size - overlap) - 1e-12).astype(np.int64)
        counts = np.where(totals > size, np.maximum(counts, 2), 1)
        self._offsets, self.items = offsets_of(counts), np.repeat(np.arange(len(totals)), counts)
        turns, total, count = ranks_in_runs(self.items), totals[self.items], counts[self.items]
        starts, stops = ((total - overlap) * n / count for n in (turns, turns + 1))
        if whole := not (size % 1 or overlap % 1 or (totals % 1).any()):
            starts, stops = np.floor(starts), np.floor(stops)
        starts, stops = starts + 0.0, np.where(turns + 1 == count, total, stops + overlap)
        while (over := stops - starts > size).any():  # by rounding alone
            starts[over] = np.nextafter(np.maximum(starts, stops - size), np.inf)[over]
        self.starts, self.stops = (x.astype(np.int64 if whole else float) for x in (starts, stops))
        self.lengths = self.stops - self.starts

    def __len__(self) -> int:
        return len(self.items)

    def wrap(self, dataset: Any, *, per_unit: float = 1) -> Sequence[Any]:
        """A dataset in which an index gives that piece.

        Of an audio file's path, or an item of a `Corpus`, only the piece is read, as float32
        samples; the lengths must be seconds. Of arrays and lists, time is the first axis. In a
        dict or tuple, each field as long as the item is cut, and the others stay as they are.

        Args:
            dataset: One item for each of the lengths.
            per_unit: The arrays' steps in one unit of the lengths, such as the sample rate.
        """
        check_count("the dataset", dataset, len(self._totals))
        return _Pieces(self, dataset, check_number("per_unit", per_unit))

    def join(self, outputs: Sequence[Any], *, per_unit: float | None = None) -> list[Any]:
        """One result per item, from frame-wise ``outputs``, one per piece, without their padding.

        Where two pieces overlap, each gives the half that is nearer its middle. `OrderedResults`
        puts the outputs of sorted batches in the order needed here. ``per_unit``, the frames in
        one unit of the lengths, is by default worked out from the outputs' sizes, with a warning
        if they leave it in doubt.
        """
        if len(outputs) != len(self):
            raise ValueError(f"there are {len(self):,} pieces, but {len(outputs):,} outputs")
        results = []
        for first, end in zip(self._offsets[:-1].tolist(), self._offsets[1:].tolist(), strict=True):
            parts = [outputs[piece] for piece in range(first, end)]
            results.append(
                _concatenate(self._trimmed(parts, first, end, per_unit)) if parts[1:] else parts[0]
            )
        return results

    def _trimmed(self, parts: list[Any], first: int, end: int, rate: float | None) -> list[Any]:
        # One rate for the whole item, so that the rounding of two neighbours agrees.
        rate = rate or _plain_rate(
            np.array(list(map(len, parts))), self.starts[first:end], self.stops[first:end]
        )
        starts = np.rint(self.starts[first:end] * rate).astype(int)
        shared = np.maximum((starts + list(map(len, parts)))[:-1] - starts[1:], 0)
        fronts, backs = [0, *(shared // 2).tolist()], [*(shared - shared // 2).tolist(), 0]
        return [p[a : len(p) - b] for p, a, b in zip(parts, fronts, backs, strict=True)]


def _plain_rate(sizes: Any, starts: Any, stops: Any) -> float:
    """Frames in a unit of length: a plain number if one explains the sizes, or else their mean."""
    lengths = stops - starts
    rate = float(sizes.sum() / lengths.sum())
    for plain in round(rate), round(rate) - 1, round(rate) + 1:
        if plain > 0 and (np.rint(stops * plain) - np.rint(starts * plain) == sizes)[:-1].all():
            return plain
    if not rate or (stops[:-1] <= starts[1:]).all():  # without overlap, no frame is trimmed
        return rate

    # A convolution without padding loses a frame or two of every piece, so the mean is too low.
    # Look for a rate that allows for that: whole first, then in halves and so on.
    lowest = ((sizes - _ROUNDED_UP) / lengths).max()
    highest = ((sizes + _LOST_AT_EDGES) / lengths).min()
    for fraction in _FRACTIONS:
        if rate >= 1:  # frames a second
            plains = _multiples(fraction, lowest, highest)
        else:  # samples a frame
            plains = 1 / _multiples(fraction, 1 / highest, 1 / max(lowest, rate / 2))
        if len(plains) == 1:
            return float(plains[0])
        if len(plains):
            break
    warn_user(
        "the outputs' sizes do not tell their frame rate exactly, so join may lose or repeat a "
        "frame wherever two pieces meet: give per_unit, the frames in one unit of the lengths"
    )
    return rate


def _multiples(step: float, low: float, high: float) -> Any:
    """The multiples of ``step`` from ``low`` to ``high``."""
    return np.arange(max(1, np.ceil(low / step)), np.floor(high / step) + 1) * step


def _concatenate(parts: list[Any]) -> Any:
    if isinstance(parts[0], list):
        return [frame for part in parts for frame in part]
    if hasattr(parts[0], "is_floating_point"):
        return sys.modules["torch"].cat(parts)
    return np.concatenate([p.asnumpy() if hasattr(p, "asnumpy") else p for p in parts])


class _Pieces(Sequence[Any]):
    def __init__(self, windows: Windows, dataset: Any, per_unit: float) -> None:
        self._windows, self._dataset, self._per_unit = windows, dataset, per_unit

    def __len__(self) -> int:
        return len(self._windows)

    def __getitem__(self, piece: Any) -> Any:
        windows = self._windows
        index, start, stop = (
            x[piece].item() for x in (windows.items, windows.starts, windows.stops)
        )
        total = float(windows._totals[index])
        if hasattr(self._dataset, "locate_audio"):
            return self._dataset.load_audio(
                index, start=start, stop=None if stop == total else stop
            )
        if isinstance(item := self._dataset[index], str | os.PathLike):
            return _read_file(item, start, None if stop == total else stop)
        steps, found = total * self._per_unit, []

        def cut(value: Any) -> Any:
            if not (isinstance(value, list) or getattr(value, "shape", None)):
                return value
            if abs(len(value) - steps) > (
                0 if self._per_unit == 1 else max(3, self._per_unit / 50)
            ):
                return value
            found.append(True)
            end = None if stop == total else round(stop * self._per_unit)
            return value[round(start * self._per_unit) : end]

        item = map_fields(cut, item)
        if not found:
            raise ValueError(
                f"item {index} has no array of {steps:g} steps, which its length of {total:g} "
                "needs: give per_unit, the steps in one unit of the lengths"
            )
        return item


def map_fields(function: Callable[[Any], Any], item: Any) -> Any:
    """An item of the same form, with ``function`` applied to each field of its dicts and tuples."""
    if isinstance(item, Mapping):
        return {key: map_fields(function, value) for key, value in item.items()}
    if isinstance(item, tuple):
        return getattr(item, "_make", tuple)(map_fields(function, value) for value in item)
    return function(item)


def _read_file(path: Any, start: float, stop: float | None) -> Any:
    import soundfile

    with soundfile.SoundFile(path) as file:
        file.seek(first := round(start * file.samplerate))
        return file.read(-1 if stop is None else round(stop * file.samplerate) - first, "float32")
