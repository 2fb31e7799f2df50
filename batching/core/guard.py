"""Stopping set-ups that would shard a sampler twice, or not at all.

Trainers tell a sampler nothing, so the only evidence is the code that draws its batches.
"""

from __future__ import annotations

import sys
from types import FrameType

from .checks import NotGiven

_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_LIGHTNING = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")
_SPEECHBRAIN_SHARDS = "speechbrain.dataio.sampler"
_COMPREHENSIONS = ("<genexpr>", "<listcomp>")  # they run in frames of their own


def check_caller(caller: FrameType, world_size: int, subclassed: object = None) -> None:
    """Refuse to give wrong data to the code in ``caller``, which asks for a pass's first batch.

    ``subclassed`` is the sampler, if it has an ``__iter__`` of its own around ours. What counts
    then is the code that draws from that.
    """
    while subclassed is not None and caller.f_back and _runs_within(caller, subclassed):
        caller = caller.f_back
    module = caller.f_globals.get("__name__")
    if module == "accelerate.data_loader":
        if (processes := getattr(caller.f_locals.get("self"), "num_processes", 1)) > 1:
            harm = "lose data" if world_size > 1 else "repeat batches and resume wrongly"
            raise RuntimeError(
                f"Accelerate deals this sampler's batches out to {processes} processes itself, "
                f"which would {harm}: instead of preparing a DataLoader, use "
                "batching.accelerate.Loader(accelerator, dataset, sampler) or "
                "batching.transformers.Trainer(..., batch_sampler=sampler)"
            )
    elif module in _LIGHTNING and world_size > 1:
        raise RuntimeError(
            "Lightning shards this sampler a second time, which would lose data: "
            "pass use_distributed_sampler=False to its Trainer"
        )
    elif module == _SPEECHBRAIN_SHARDS and world_size > 1:
        raise RuntimeError(
            "SpeechBrain shards this sampler a second time, which would lose data: derive your "
            "Brain from batching.speechbrain.Brain, and leave rank and world_size out"
        )
    elif module in _LOADERS and isinstance(world_size, NotGiven):
        distributed = sys.modules["torch.distributed"]
        running = distributed.is_available() and distributed.is_initialized()
        if running and (processes := distributed.get_world_size()) > 1:
            raise RuntimeError(
                f"this sampler has no rank, so each of the {processes} processes would load all "
                "the data: use batching.torch.Loader(dataset, sampler) or your trainer's adapter, "
                "or give the sampler rank and world_size (world_size=1 to load everything here)"
            )


def _runs_within(frame: FrameType, sampler: object) -> bool:
    """Whether this frame is one of the sampler's methods, or a helper that was handed it."""
    if frame.f_code.co_name in _COMPREHENSIONS:
        return True
    names = frame.f_code.co_varnames[:1]
    return any(frame.f_locals.get(name) is sampler for name in names)


def check_stream_caller(caller: FrameType, world_size: int) -> None:
    """Refuse a stream that splits itself by rank to Accelerate, which would split it again."""
    if world_size > 1 and caller.f_globals.get("__name__") == "accelerate.data_loader":
        dealer = type(caller.f_locals.get("self")).__name__
        if dealer in ("DataLoaderDispatcher", "IterableDatasetShard"):
            raise RuntimeError(
                f"this stream gives each of {world_size} ranks its own batches, and Accelerate "
                "would deal one rank's out to all, which loses data: instead of preparing a "
                "DataLoader, use batching.accelerate.Loader(accelerator, stream) or "
                "batching.transformers.Trainer(..., train_dataset=stream)"
            )
