"""What we use of Transformers beyond its documented interface. A test checks that each name exists.

Our ``Trainer`` also overrides ``set_initial_training_values``, ``get_resumed_dataloader`` and
``get_batch_samples``.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from transformers.integrations.fsdp import is_fsdp_managed_module

from .wrapping import replaced


def attention_back_end(model: Any) -> str:
    """Such as ``"sdpa"``; empty for a model that is not Transformers'."""
    return str(getattr(getattr(model, "config", None), "_attn_implementation", ""))


def on_device(trainer: Any, inputs: Any) -> Any:
    """A batch as ``compute_loss`` gets it."""
    return trainer._prepare_inputs(inputs)


def is_sharded(trainer: Any) -> bool:
    """Whether the model can run only once the trainer has wrapped it."""
    wrapped_later = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
    return wrapped_later or is_fsdp_managed_module(trainer.model)


def train_loader(trainer: Any) -> Any:
    """The loader of the running ``train``."""
    return trainer.callback_handler.train_dataloader


def add_first_callback(trainer: Any, callback: Any) -> None:
    """Add a callback that runs before all others."""
    trainer.callback_handler.callbacks.insert(0, callback)


def gathering_with(trainer: Any, gather: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Make ``evaluation_loop`` collect the processes' results with ``gather``."""
    return replaced(trainer, gather_function=gather)


def set_batches_in_step(trainer: Any, count: int) -> None:
    """Set what ``training_step`` divides a mean loss by."""
    trainer.current_gradient_accumulation_steps = count


def loss_is_divided_by_batches(trainer: Any, step_count: Any) -> bool:
    """Whether a mean loss is divided by the step's batches, in ``training_step`` or before."""
    if getattr(trainer, "loss_is_scaled_for_ga", None) is not None:  # by the loss or by the step
        return True
    passed_on = trainer.model_accepts_loss_kwargs and step_count is not None
    return not passed_on and trainer.compute_loss_func is None
