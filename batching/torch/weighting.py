"""Applying a batch's weight for a trainer whose training step has not read ``loader.weight``."""

from __future__ import annotations

from typing import Any

from ..loading.hooks import BatchRecord, BatchRecords
from . import private
from .hooks import TorchHooks

_UNSEEN_BATCHES = 4  # the batches that may pass before any loss has been seen


class WeightingHooks(TorchHooks):
    """The base of the hooks for trainers that let the loader reach the loss.

    Attributes:
        loss_reduction: ``"mean"`` or ``"sum"``, if the user has said which the loss is.
    """

    loss_reduction: str | None = None
    _applied_to: BatchRecord | None = None  # a batch may have several losses

    def __init__(self, loss_reduction: str | None) -> None:
        if loss_reduction not in (None, "mean", "sum"):
            raise ValueError(f'loss_reduction must be "mean" or "sum", got {loss_reduction!r}')
        self.loss_reduction = loss_reduction

    def loss_factor(self, loader: Any, is_mean: bool) -> float:
        """The factor for a loss of the current batch, at the time of its backward pass.

        ``is_mean`` says whether the loss has been recognised as a mean over the batch's items.
        """
        record = loader._latest_record()
        if record.weighted and record is not self._applied_to:
            return 1.0  # the training step has applied the weight itself
        record.weighted = True
        self._applied_to = record
        if not record.size:
            return 0.0
        if self.loss_reduction == "sum":
            return 1.0
        if self.loss_reduction == "mean" or is_mean:
            return record.share * (self.accumulation() or 1)
        if loader._needs_weights:
            raise RuntimeError(
                "these batches differ in size, so a mean loss needs each batch's weight, and the "
                "loader cannot tell whether this loss is a mean: give the loader "
                'loss_reduction="mean" for a mean over the items (with counts=, over their tokens '
                'or frames), or loss_reduction="sum" for a sum, which needs no weight; or multiply '
                "the loss by loader.weight yourself"
            )
        return 1.0

    def checked_for_losses(self, loader: Any, records: BatchRecords) -> BatchRecords:
        """The same records, unless the training step calls ``backward`` out of the hooks' sight."""
        must_see = loader._needs_weights and self.loss_reduction != "sum"
        first: list[BatchRecord] = []
        for record in records:
            if must_see and len(first) == _UNSEEN_BATCHES:
                must_see = False
                if not any(earlier.weighted for earlier in first):
                    raise RuntimeError(
                        "these batches differ in size, so a mean loss needs each batch's weight, "
                        "and the loader cannot reach this training step's loss: multiply the loss "
                        'by loader.weight, or give the loader loss_reduction="sum" if it is a sum'
                    )
            if must_see and isinstance(record, BatchRecord):
                first.append(record)
            yield record


def is_mean_over(items: int, node: Any) -> bool:
    """Whether an autograd node is an unscaled mean of one value an item, or a sum of such means.

    Anything else may be a sum, a mean over tokens, or a mean that is weighted already.
    """
    if node is None:
        return False
    if node.name() == "AddBackward0":
        return all(is_mean_over(items, term) for term, _ in node.next_functions)
    values = private.averaged_values(node)
    if values == 1 and items > 1:  # the customary mean of a loss that is one number already
        return is_mean_over(items, node.next_functions[0][0])
    return values == items
