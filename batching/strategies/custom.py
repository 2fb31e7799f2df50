"""Order by the user's function, cut."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..core.arrays import Floats
from ..core.checks import as_array, check_bool
from ..core.draft import Draft
from ..core.items import Items
from ..core.random import RandomSource
from ..core.sampler import BatchSampler, Options
from ..core.strategy import Strategy

if TYPE_CHECKING:
    from typing_extensions import Unpack

Order = Callable[[Floats, RandomSource], Any]


@dataclass(frozen=True)
class _Custom(Strategy):
    order: Order | None = None
    shuffle_batches: bool = False
    label: str = field(default="", repr=False)

    @property
    def spec(self) -> str:
        return self.label + (":shuffle_batches=true" if self.shuffle_batches else "")

    def batches(self, items: Items, random: RandomSource) -> Draft:
        keys = items.key.view()
        keys.flags.writeable = False
        order = as_array(f"the result of {self.label}", cast(Order, self.order)(keys, random))
        problem = f"{self.label} must return each index below {len(items)} once, but"
        if order.shape != keys.shape or order.dtype.kind not in "iu":
            raise ValueError(f"{problem} returned {order.dtype} values of shape {order.shape}")
        seen = np.zeros(len(order), bool)
        seen[order[(order >= 0) & (order < len(order))]] = True
        if not seen.all():
            raise ValueError(f"{problem} {seen.argmin()} is missing")
        return items.cut(order.astype(np.int64))


class CustomBatchSampler(BatchSampler):
    """Batches cut from your own order, with every promise of the other samplers.

    Takes the options of `BatchSampler`, and:

    Args:
        order: A function of the lengths and a `RandomSource` that returns each index once. It
            must use no other randomness. Saved states know it by its name.
        shuffle_batches: Shuffle the batches afterwards.

    >>> def short_half_first(lengths, random):
    ...     order = random.permutation(len(lengths))
    ...     return order[np.argsort(lengths[order] > np.median(lengths), kind="stable")]
    >>> [sorted(b) for b in CustomBatchSampler([3, 9, 1, 8], short_half_first, batch_size=2)]
    [[0, 2], [1, 3]]
    """

    def __init__(
        self,
        lengths: Any,
        order: Order,
        *,
        shuffle_batches: bool = False,
        **options: Unpack[Options],
    ) -> None:
        if not callable(order):
            raise TypeError(f"order must be a function of (lengths, random), got {order!r}")
        strategy = _Custom(order, check_bool("shuffle_batches", shuffle_batches), _label(order))
        super().__init__(lengths, strategy, **options)


def _label(order: Any) -> str:
    """A name without a memory address, with the plain settings of a `functools.partial`."""
    if not isinstance(order, partial):
        return str(getattr(order, "__name__", type(order).__name__))
    settings = [*enumerate(order.args), *sorted(order.keywords.items())]
    plain = (f"{key}={value!r}" for key, value in settings if isinstance(value, int | float | str))
    return f"{_label(order.func)}({', '.join(plain)})"
