"""Stopping set-ups that would shard a sampler twice, or not at all.

Trainers tell a sampler nothing, so the only evidence is the code that draws its batches.
"""

from __future__ import annotations

import sys
from types import FrameType

_LOADERS = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_LIGHTNING = ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed")


def check_drawer(drawer: FrameType, world_size: int, *, chosen: bool) -> None:
    """Refuse to give wrong data to the code in ``drawer``, which asks for a pass's first batch.

    ``chosen`` says that somebody set the sampler's ``world_size``, even if to 1.
    """
    module = drawer.f_globals.get("__name__")
    if module == "accelerate.data_loader":
        if (processes := getattr(drawer.f_locals.get("self"), "num_processes", 1)) > 1:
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
    elif module in _LOADERS and world_size == 1 and not chosen:
        distributed = sys.modules["torch.distributed"]
        running = distributed.is_available() and distributed.is_initialized()
        if running and (processes := distributed.get_world_size()) > 1:
            raise RuntimeError(
                f"this sampler has no rank, so each of the {processes} processes would load all "
                "the data: use batching.torch.Loader(dataset, sampler) or your trainer's adapter, "
                "or give the sampler rank and world_size (world_size=1 to load everything here)"
            )
