"""Mixing corpora or languages in chosen shares."""

from __future__ import annotations

import math
from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Any

import numpy as np

from ..core.arrays import columns, total
from ..core.checks import as_labels, check_number, digest
from ..core.random import RandomSource
from ..core.selection import Piece, Rotation, Selection

_STREAM = 3


class Mix(Piece):
    """Draw a fixed amount from each source every epoch. Pass it in ``using=[...]``.

    A source's draw is spread evenly over its lengths and rotates, so each item has its turn.
    A source that is smaller than its share repeats items within the epoch.

    Args:
        sources: One label an item, such as its corpus or language.
        weights: For each label, its share of an epoch; they need not add up to 1.
        temperature: Or shares in proportion to ``size ** (1 / temperature)``: 1 is the natural
            mix, and more is flatter.
        by: Count shares and sizes in ``"length"`` (hours, for speech) or in ``"items"``.
        size: An epoch's total in that unit. By default, that of all the sources drawn from.
    """

    stage = 2

    def __init__(
        self,
        sources: Any,
        weights: Mapping[Any, float] | None = None,
        *,
        temperature: float | None = None,
        by: str = "length",
        size: float | None = None,
    ) -> None:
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

    def _listed(self, weights: Mapping[Any, float]) -> list[float]:
        if not isinstance(weights, Mapping):
            raise TypeError(f"weights must map each source to its share, got {weights!r}")
        if odd := [n for n in [*self._names, *weights] if n not in weights or n not in self._names]:
            raise ValueError(f"{odd[0]!r} must be in both sources and weights, but is in only one")
        listed = [
            check_number(f"weights[{name!r}]", weights[name], zero=True) for name in self._names
        ]
        if not any(listed):
            raise ValueError("every weight is 0: there is nothing to draw")
        return listed

    def per_item(self) -> dict[str, Any]:
        """The sources."""
        return {"the sources of Mix": self._codes}

    def select(self, selection: Selection, seed: int) -> Selection:
        """For each source, as many places as its share takes."""
        codes = self._codes[selection.items.ids_at(np.arange(len(selection.items)))]
        sources = [np.flatnonzero(codes == code) for code in range(len(self._names))]
        lengths = columns(selection.items.lengths)[0]
        sizes = [total(lengths[s]) if self._by == "length" else len(s) for s in sources]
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

    def _passes(self, sizes: list[float]) -> list[float]:
        """How many times an epoch goes through each source."""
        weights = self._weights
        if weights is None:
            # Decimal powers are the same everywhere; those of the C library are not.
            power, exponent = Context(prec=28).power, Decimal(1 / (self._temperature or 1))
            weights = [float(power(Decimal(size / (max(sizes) or 1)), exponent)) for size in sizes]
        for name, weight, size in zip(self._names, weights, sizes, strict=True):
            if (weight or not any(weights)) and not size:
                raise ValueError(f"source {name!r} has a share, but no {self._by} left to draw")
        epoch = self._size or math.fsum(s for s, w in zip(sizes, weights, strict=True) if w)
        scale = epoch / math.fsum(weights)
        return [w and w * scale / size for w, size in zip(weights, sizes, strict=True)]

    def to_json(self) -> dict[str, Any]:
        """The settings, and a fingerprint of the sources."""
        return {
            "sources": digest(self._codes),
            "weights": self._weights and list(self._weights),
            "temperature": self._temperature,
            "by": self._by,
            "size": self._size,
        }
