"""What the loops over time share."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import Tensor

from ....collate.packed_order import PackedOrder

# tanh(x) = 1 - 2 * sigmoid(-2 * x). PyTorch's sigmoid is up to eight times as quick as its tanh,
# and one call then serves all of an LSTM's gates. The absolute error is about the same.
TANH_SCALE = -2


def onwards(order: PackedOrder, *arrays: Tensor) -> Iterator[Any]:
    """For each time step, its number of items and its part of each array."""
    parts = [each.split_with_sizes(order.sizes, 1) for each in arrays]
    return zip(order.sizes, *parts, strict=True)


def backwards(order: PackedOrder, *arrays: Tensor) -> Iterator[Any]:
    """The same from the last time step to the first."""
    parts = [reversed(each.split_with_sizes(order.sizes, 1)) for each in arrays]
    return zip(reversed(order.sizes), *parts, strict=True)
