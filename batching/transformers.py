"""Batching for the Transformers ``Trainer``."""

from __future__ import annotations

import math
from typing import Any

import transformers

from .accelerate import Loader
from .core.sampler import BatchSampler

__all__ = ["Seq2SeqTrainer", "Trainer"]

_STATE = "batching"  # its key among the stateful callbacks of trainer_state.json
_LOADER_OPTIONS = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "in_order",
)


class Trainer(transformers.Trainer):
    """A ``transformers.Trainer`` whose training batches come from a sampler.

    The position is saved in its checkpoints, and the meter's figures are logged each epoch.

    Args:
        batch_sampler: Built without ``rank`` and ``world_size``, on the lengths of
            ``train_dataset``. It replaces ``per_device_train_batch_size``.
    """

    def __init__(self, *args: Any, batch_sampler: BatchSampler, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.args.auto_find_batch_size:
            raise ValueError(
                "auto_find_batch_size cannot shrink a sampler's batches: turn it off and lower "
                "the sampler's budget"
            )
        if (strategy := self.args.train_sampling_strategy) != "random":
            raise ValueError(
                f"batch_sampler replaces train_sampling_strategy={strategy!r}: leave that out"
            )
        self.batch_sampler = batch_sampler
        self.add_callback(_Follower(self))

    def get_train_dataloader(self) -> Loader:
        """The trainer's own loader, with its column removal and seeding, on our batches."""
        usual = super().get_train_dataloader()
        options = {name: getattr(usual, name) for name in _LOADER_OPTIONS}
        return Loader(
            self.accelerator, usual.dataset, self.batch_sampler, checkpoint=False, **options
        )

    def get_resumed_dataloader(self, dataloader: Loader, num_batches: int) -> Loader:
        """The same loader: its sampler already stands after those batches."""
        return dataloader


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """A ``transformers.Seq2SeqTrainer`` that takes ``batch_sampler``, as `Trainer` does."""


class _Follower(transformers.TrainerCallback):
    """Keeps the sampler's position and the trainer's state together."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if not state.global_step:
            return
        loader, accumulate = given["train_dataloader"], args.gradient_accumulation_steps
        # The trainer derives its place from global_step alone, whatever has changed since.
        epoch, steps = divmod(state.global_step, math.ceil(len(loader) / accumulate))
        done = 0 if args.ignore_data_skip else steps * accumulate
        if (saved := state.stateful_callbacks.get(_STATE)) and not args.ignore_data_skip:
            _check_resume(loader, saved, epoch * len(loader) + done)
        loader.sampler.seek(epoch, done)

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        state.stateful_callbacks[_STATE] = given["train_dataloader"].state_dict()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        due = control.should_log  # logging clears it, and the epoch's loss would go unlogged
        self._trainer.log(given["train_dataloader"].meter.as_dict())
        control.should_log = due


def _check_resume(loader: Loader, saved: dict[str, Any], trainer_batches: int) -> None:
    way_out = "resume with the settings that saved it, or restart the epoch: ignore_data_skip=True"
    try:
        loader.load_state_dict(saved)
    except ValueError as error:
        cause = str(error).partition("; to finish")[0]  # new_limits is not to be had here
        raise ValueError(f"{cause}: {way_out}") from None
    batches = saved["epoch"] * len(loader) + saved["consumed"]
    if saved["world_size"] != loader.sampler.world_size or batches != trainer_batches:
        raise ValueError(
            f"the checkpoint was saved after batch {saved['consumed']} of epoch {saved['epoch']} "
            f"on {saved['world_size']} process(es), and the Trainer cannot continue there with "
            f"another number of processes or of gradient_accumulation_steps: {way_out}"
        )
