"""What we use of Lightning beyond its documented interface. A test checks each name."""

from __future__ import annotations

from importlib import import_module
from types import SimpleNamespace
from typing import Any


def logged_metrics(trainer: Any) -> list[Any]:
    """What the running loop has had from ``self.log`` so far."""
    return list((trainer._results or {}).values())


def is_restoring(trainer: Any) -> bool:
    """Whether the trainer holds a checkpoint that it has not finished loading."""
    return bool(trainer._checkpoint_connector._loaded_checkpoint)


def unrestored_state(trainer: Any) -> dict[str, Any] | None:
    """The training loader's state in a checkpoint, if the trainer has not given it to a loader."""
    loops = trainer._checkpoint_connector._loaded_checkpoint.get("loops", {})
    states = loops.get("fit_loop", {}).get("state_dict", {}).get("combined_loader")
    states = states or trainer.fit_loop._combined_loader_states_to_load
    return states[0] if states else None


def drop_unrestored_state(trainer: Any) -> None:
    """Keep the trainer from giving that state to a loader later."""
    trainer.fit_loop._combined_loader_states_to_load = []


def forget_training_loader(trainer: Any) -> None:
    """Make the trainer set its training loader up again, and restore it from the checkpoint."""
    trainer.fit_loop._combined_loader = None


def set_epoch_length(trainer: Any, loader: Any) -> None:
    """Read ``len(loader)`` again: Lightning fixes an epoch's length before it restores a state."""
    if trainer.train_dataloader is not loader:
        return
    limit = trainer.limit_train_batches
    batches = min(len(loader), limit) if isinstance(limit, int) else int(len(loader) * limit)
    trainer.fit_loop._combined_loader.limits[:] = [batches]  # a started iterator shares the list


def count_as_fetched(trainer: Any, batches: int) -> None:
    """Add to the count by which Lightning's fetcher finds an epoch's last training batch."""
    trainer.fit_loop._data_fetcher.fetched += batches


def running_loop(trainer: Any) -> Any:
    """The trainer's loop for training, validation, testing or prediction."""
    return trainer._active_loop


def batches_drawn_ahead(loop: Any) -> int:
    """How many batches a loop holds that it has not begun on."""
    fetcher = loop._data_fetcher
    return len(getattr(fetcher, "batches", ()))  # the fetcher for dataloader_iter has none


def index_recorder(package: str) -> Any:
    """A batch sampler from whose ``seen_batch_indices`` a prediction writer gets its indices.

    Lightning takes them from this class alone.
    """
    wrapper = import_module(f"{package}.overrides.distributed")._IndexBatchSamplerWrapper
    recorder = wrapper(SimpleNamespace(batch_size=1))
    recorder.seen_batch_indices = []
    return recorder
