"""What is being compared on: a corpus's lengths, or a sample where they are too many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats, columns
from ..core.checks import as_array, as_lengths
from ..core.cost import Cost
from ..core.random import RandomSource
from ..corpora import Corpus
from ..corpora.options import UNSTATED
from .summary import shareable_summary


@dataclass(frozen=True, eq=False)
class Subject:
    """The lengths that are measured, and the ``count`` of items that they stand for."""

    lengths: Floats
    count: int
    unit: str
    description: str
    corpus: Corpus | None

    @classmethod
    def of(cls, source: Any, most: int | None, batch_size: int | None, budget: Any) -> Subject:
        """From a corpus or bare lengths, keeping at most ``most`` items."""
        corpus = source if isinstance(source, Corpus) else None
        lengths = as_array("lengths", corpus.lengths if corpus else source)
        # Valid lengths are not copied: there may be gigabytes of them.
        numeric = lengths.ndim == 1 and lengths.size and lengths.dtype.kind in "iuf"
        if not (numeric and lengths.min() >= 0 and lengths.max() < np.inf):
            lengths = as_lengths(lengths)
        count = len(lengths)
        if most is not None and count > most:
            # Here, since an error from the sample would name the wrong item.
            Cost.of(batch_size, budget, len(columns(lengths))).check_fit(lengths)
            lengths = _sample(lengths, most)
        if corpus:
            return cls(as_lengths(lengths), count, corpus.unit, corpus.describe(), corpus)
        return cls(as_lengths(lengths), count, UNSTATED, f"{count:,} lengths", None)

    @property
    def scale(self) -> float:
        """How many items each measured one stands for."""
        return self.count / len(self.lengths)

    @property
    def shareable_description(self) -> str:
        """The description without folders or anything quoted from the user's files."""
        return shareable_summary(self.corpus) if self.corpus else self.description

    @property
    def has_unit(self) -> bool:
        """Whether the source says what its lengths count."""
        return self.unit != UNSTATED

    @property
    def sizes(self) -> Floats:
        """One length per item: the first, where there are several."""
        return columns(self.lengths)[0]

    @property
    def ids(self) -> Sequence[str]:
        """The corpus's ids, or the positions of bare lengths."""
        return self.corpus.ids if self.corpus else list(map(str, range(self.count)))

    @property
    def encoding(self) -> str | None:
        """The one that the user named for the corpus, which serves for files of batches too."""
        return self.corpus._parts[0].options.encoding if self.corpus else None

    def budget_for(self, batch_size: int) -> float | None:
        """The budget under which sorted batches hold ``batch_size`` items on average, if any."""
        lengths = self.sizes
        positive, longest = lengths[lengths > 0], float(lengths.max())

        def too_small(budget: float) -> bool:
            return bool((1 / np.floor(budget / positive)).sum() * batch_size > len(lengths))

        # No budget may be below the longest item, and that may already hold more.
        if batch_size > len(lengths) or not too_small(longest):
            return None
        low, high = longest, longest * (batch_size + 1)
        for _ in range(20):
            middle = low * (high / low) ** 0.5
            low, high = (middle, high) if too_small(middle) else (low, middle)
        return high


def _sample(lengths: Floats, count: int) -> Floats:
    """One random item from each of ``count`` equal stretches, and the longest of all."""
    edges = np.arange(count + 1) * len(lengths) // count
    picks = edges[:-1] + (RandomSource(0).uniform(count) * np.diff(edges)).astype(np.int64)
    longest = columns(lengths)[0].argmax()
    picks[edges.searchsorted(longest, "right") - 1] = longest
    return lengths[picks]
