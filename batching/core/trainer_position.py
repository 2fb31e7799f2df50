"""A sampler in a plain ``DataLoader`` under Lightning or SpeechBrain's own ``Brain``.

Neither trainer tells a batch sampler the epoch or saves its position, so a resumed run would start
at the first batch of the first epoch. The only evidence of a trainer is the code that draws.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import FrameType
from typing import Any

from .trainers_private import batches_to_skip, drop_fetcher, loading_checkpoint

_LIGHTNING_LOOPS = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


def trainer_epoch(caller: FrameType) -> int:
    """The epoch at which a trainer draws from a new sampler; 0 if no trainer does.

    It raises if the trainer is resuming in the middle of an epoch.
    """
    for frame in _frames_from(caller):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("batching.loading.", "speechbrain.dataio.sampler")):
            break  # our loaders, and SpeechBrain's wrapper for DDP, set the epoch themselves
        if module.startswith(_LIGHTNING_LOOPS):
            if module.endswith((".fit_loop", ".training_epoch_loop")):
                return _lightning_epoch(frame.f_locals["self"].trainer)
            if not module.endswith(".fetchers"):
                break  # evaluation, or a loop within the training step
        elif module == "speechbrain.dataio.dataloader":
            _refuse_skipping(frame.f_locals.get("loader"))
        elif module == "speechbrain.core":
            is_training = frame.f_code.co_name == "_fit_train"
            return max(0, frame.f_locals["epoch"] - 1) if is_training else 0
    return 0


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def _lightning_epoch(trainer: Any) -> int:
    # estimated_stepping_batches starts the loader before the checkpoint's counts are restored.
    saved = loading_checkpoint(trainer).get("loops", {}).get("fit_loop")
    if saved:
        epochs = saved["epoch_progress"]["current"]
        progress = saved["epoch_loop.batch_progress"]
    else:
        epochs = trainer.fit_loop.epoch_progress.state_dict()["current"]
        progress = trainer.fit_loop.epoch_loop.batch_progress.state_dict()
    done = progress["current"]["processed"]
    if progress["is_last_batch"] and done == progress["current"]["ready"]:
        return epochs["started"]
    if done and trainer.ckpt_path:
        drop_fetcher(trainer)
        raise RuntimeError(
            f"Lightning resumes after {done:,} batches of an epoch, but has saved no position for "
            "a plain DataLoader, so items would be lost: use batching.lightning.Loader(trainer, "
            "dataset, sampler); or, if this very sampler made those batches, first call "
            f"sampler.seek({epochs['started'] - 1}, {done})"
        )
    return epochs["processed"]


def _refuse_skipping(loader: Any) -> None:
    if batches_to_skip(loader):
        raise RuntimeError(
            "SpeechBrain resumes within an epoch by skipping batches, but has saved no position "
            "for this sampler, so items would be lost: derive your Brain from "
            "batching.speechbrain.Brain"
        )
