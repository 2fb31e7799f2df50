"""What we use of TRL beyond its documented interface. A test checks that each name exists."""

from __future__ import annotations

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

from ..wrapping import replaced


def trl_classes(trainer: Any) -> list[type]:
    """The trainer's base classes that come from TRL."""
    return [base for base in type(trainer).__mro__ if base.__module__.startswith("trl.")]


def has_own_batches(base: type) -> bool:
    """Whether a trainer class builds its own loader, as GRPOTrainer does."""
    return "get_train_dataloader" in vars(base)


def pending_metrics(trainer: Any) -> dict[str, list[Any]]:
    """For each metric, every batch's value since the last log, which takes their plain mean."""
    return trainer._metrics["train" if trainer.model.training else "eval"]


def without_pending_metrics(trainer: Any) -> AbstractContextManager[None]:
    """Hide the pending metrics, so that a log neither reports nor clears them."""
    return replaced(trainer, _metrics={"train": defaultdict(list), "eval": defaultdict(list)})


def tokens_trained(trainer: Any) -> int:
    """The count that the trainer logs as ``num_tokens``."""
    return trainer._total_train_tokens


def set_tokens_trained(trainer: Any, count: int) -> None:
    """Correct ``num_tokens``, also in the next log."""
    trainer._total_train_tokens = count
    pending_metrics(trainer)["num_tokens"] = [count]
