"""What we read of a PyTorch ``DataLoader``'s iterator. A test checks each name."""

from __future__ import annotations

from typing import Any


def prefetch_factor(iterator: Any) -> int:
    """The batches that each worker loads ahead; 0 without workers."""
    return int(getattr(iterator, "_prefetch_factor", 0))


def batches_ahead(iterator: Any) -> int:
    """The batches that all workers together load ahead."""
    return int(iterator._num_workers * prefetch_factor(iterator))


def is_in_order(iterator: Any) -> bool:
    """Whether the batches come in the order that they were drawn in, as always before 2.6."""
    return bool(getattr(iterator, "_in_order", True))


def is_loading(iterator: Any) -> bool:
    """Whether its workers hold batches that it has not handed out."""
    return bool(iterator._rcvd_idx < iterator._send_idx)
