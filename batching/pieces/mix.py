"""Mixing corpora or languages in chosen shares."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Indices, columns, total
from ..core.checks import as_labels, as_lengths, check_number, digest, label_digest
from ..core.random import RandomSource
from ..core.selection import Piece, Rotation, Selection
from .fair import FairDraw

_STREAM = 3


class Mix(Piece):
    """Draw a fixed amount from each source every epoch. Pass it in ``using=[...]``.

    A source's draw is spread evenly over its lengths and rotates, so over any run of epochs its
    items are drawn equally often, within one. A source that is smaller than its share repeats items
    within the epoch; the copies go to different batches wherever there are enough.

    Args:
        sources: One label per item, such as its corpus or language. Without it each item is a
            source of its own: ``Mix(weights=one_weight_an_item)``, which counts in items.
        weights: For each label, its share of an epoch; they need not add up to 1.
        temperature: Instead of ``weights``, shares in proportion to ``size ** (1 / temperature)``.
            1 is the natural mix, and more is flatter.
        by: Count shares and sizes in ``"length"`` (hours, for speech) or in ``"items"``.
        size: An epoch's total in that unit. By default, that of all the sources drawn from.
    """

    stage = 2
    _names: Sequence[Any]

    def __init__(
        self,
        sources: Any = None,
        weights: Any = None,
        *,
        temperature: float | None = None,
        by: str = "length",
        size: float | None = None,
    ) -> None:
        if sources is None:
            if weights is None or isinstance(weights, Mapping):
                raise TypeError("Mix needs sources, or else weights with one number an item")
            weights, by = as_lengths(weights, "weights"), "items"
            self._names, self._codes = range(len(weights)), np.arange(len(weights))
        else:
            self._names, self._codes = as_labels("sources", sources)
        if (weights is None) == (temperature is None):
            raise ValueError("Mix needs weights or a temperature, and not both")
        if by not in ("length", "items"):
            raise ValueError(f"by must be 'length' or 'items', got {by!r}")
        self._weights = None if weights is None else self._listed(weights)
        self._temperature = (
            None if temperature is None else check_number("temperature", temperature)
        )
        self._by, self._size = by, None if size is None else check_number("size", size)

    def _listed(self, weights: Any) -> Any:
        """The weights in the order of the sources."""
        if not isinstance(self._names, range):
            if not isinstance(weights, Mapping):
                raise TypeError(f"weights must map each source to its share, got {weights!r}")
            both = weights.keys() & self._names
            if odd := [name for name in [*self._names, *weights] if name not in both]:
                raise ValueError(
                    f"{odd[0]!r} must be in both sources and weights, but is in only one"
                )
            weights = [check_number(f"weights[{n!r}]", weights[n], zero=True) for n in self._names]
        if not np.any(weights):
            raise ValueError("every weight is 0: there is nothing to draw")
        return weights

    def per_item(self) -> dict[str, Any]:
        """The sources."""
        return {"the sources of Mix": self._codes}

    def select(self, selection: Selection, seed: int) -> Selection:
        """For each source, as many places as its share takes."""
        items, count = selection.items, len(self._names)
        codes = self._codes if items.ids is None else self._codes[items.ids]
        if items.method == 1:
            return self._first_method(selection, codes, seed)
        counts, lengths = np.bincount(codes, minlength=count), columns(items.lengths)[0]
        sizes = np.bincount(codes, lengths, count) if self._by == "length" else counts
        draws = self._passes(sizes) * counts
        if (total_draws := math.fsum(draws)) < 1 - 1e-9:
            raise ValueError(f"Mix would draw {total_draws:.3g} items an epoch: raise its size")
        if items.cost.batch_size == 1:  # len() is then the total, which must not vary
            draws *= round(total_draws) / total_draws
        return FairDraw(items, codes, draws, RandomSource(seed, _STREAM))

    def _first_method(self, selection: Selection, codes: Indices, seed: int) -> Selection:
        """The first release's draw, which favours some items. Its saved states finish on it."""
        sources = [np.flatnonzero(codes == code) for code in range(len(self._names))]
        lengths = columns(selection.items.lengths)[0]
        sizes = np.array([total(lengths[s]) if self._by == "length" else len(s) for s in sources])
        members, strata = [], []
        for source, passes in zip(sources, self._passes(sizes), strict=True):
            for cell in selection.sorted_by_group(source) if passes else ():
                copies, extra = divmod(max(1, round(passes * len(cell))), len(cell))
                members += [cell] * (copies + bool(extra))
                strata.append(np.ones(copies * len(cell), np.int64))
                if extra:  # neighbours in length share a place and take turns in it
                    strata.append(np.diff(np.arange(extra + 1) * len(cell) // extra))
        order, turns = np.concatenate(members), np.concatenate(strata)
        phases = (RandomSource(seed, _STREAM).uniform(len(turns)) * turns).astype(np.int64)
        return Rotation(selection, order, turns, lambda epoch: (0, (phases + epoch) % turns))

    def _passes(self, sizes: NDArray[Any]) -> Floats:
        """How many times an epoch goes through each source."""
        if (weights := self._weights) is None:
            # Decimal powers are the same everywhere; those of the C library are not.
            power, exponent = Context(prec=28).power, Decimal(1 / (self._temperature or 1))
            bases, places = np.unique(sizes / (sizes.max() or 1), return_inverse=True)
            weights = np.array([float(power(Decimal(x), exponent)) for x in bases.tolist()])[places]
        wanted = np.asarray(weights) > 0
        if isinstance(self._names, range):  # an item that Keep leaves out has no share
            wanted &= sizes > 0
        if (empty := (wanted | ~wanted.any()) & (sizes == 0)).any():
            name = self._names[empty.argmax()]
            raise ValueError(f"source {name!r} has a share, but no {self._by} left to draw")
        weights = np.where(wanted, weights, 0)
        scale = (self._size or math.fsum(sizes[wanted])) / math.fsum(weights)
        return weights * scale / np.where(wanted, sizes, 1)

    def to_json(self) -> dict[str, Any]:
        """The settings, and a fingerprint of the sources."""
        weights = self._weights
        return {
            "sources": label_digest(self._codes),
            "weights": digest(weights)
            if isinstance(weights, np.ndarray)
            else weights and list(weights),
            "temperature": self._temperature,
            "by": self._by,
            "size": self._size,
        }
