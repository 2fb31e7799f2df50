"""Making ``self.log(..., sync_dist=True)`` exact when the ranks have unequal numbers of items."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from . import private


class _ExactMeans:
    """A strategy's ``reduce``, except that the mean of a count is not rounded down.

    Lightning divides the ranks' mean total by their mean number of items, and holds that number
    as an integer: 25 and 26 items become 25, and an accuracy of 1 is logged as 1.02.
    """

    def __init__(self, strategy: Any) -> None:
        self._strategy = strategy

    def __call__(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        is_count = torch.is_tensor(tensor) and tensor.dtype == torch.int64 and not tensor.ndim
        if is_count and reduce_op == "mean":
            tensor = tensor.to(torch.get_default_dtype())
        return type(self._strategy).reduce(self._strategy, tensor, group, reduce_op)

    def __eq__(self, other: object) -> bool:
        # Lightning refuses to log a name again if its reducing function has changed.
        return other is self or getattr(other, "__self__", None) is self._strategy


def keep_means_exact(trainer: Any) -> None:
    """Give the trainer's strategy the exact ``reduce``, unless it has a replacement already."""
    exact = vars(trainer.strategy).setdefault("reduce", _ExactMeans(trainer.strategy))
    for metric in private.logged_metrics(trainer):  # a metric keeps its first reduce function
        if exact == (sync := metric.meta.sync).fn:
            metric.meta.sync = replace(sync, fn=exact)
