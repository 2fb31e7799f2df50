"""What an ``Accelerator`` says about processes and devices, also under DeepSpeed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from accelerate.data_loader import prepare_data_loader

from ..core.errors import Refusal
from ..loading.versions import require
from .private import deepspeed_config, parallel_size, shard_of_a_loader


def join(accelerator: Any) -> tuple[int, int]:
    """Check an accelerator, get it ready for batches of any size, and give its ranks."""
    require("accelerate", "torch")
    if not hasattr(accelerator, "register_for_checkpointing"):
        raise TypeError(f"accelerator must be an Accelerator, got {type(accelerator).__name__}")
    ranks, config = data_parallel_ranks(accelerator), deepspeed_config(accelerator)
    if config.get("train_micro_batch_size_per_gpu") == "auto":
        # Accelerate would look for a DataLoader's batch_size. DeepSpeed only reports it.
        config["train_micro_batch_size_per_gpu"] = 1
    return ranks


def accumulation(accelerator: Any) -> int:
    """The number of batches on each rank in an optimiser step."""
    configured = deepspeed_config(accelerator).get("gradient_accumulation_steps")
    if isinstance(configured, int):  # DeepSpeed's value wins once the model is prepared
        return configured
    return accelerator.gradient_accumulation_steps


@contextmanager
def naming_the_accumulation() -> Iterator[None]:
    """Add Accelerate's and Transformers' name for ``accumulate`` to a sampler's refusal of it."""
    try:
        yield
    except Refusal as error:
        if "accumulate=" not in error.cause:
            raise
        cause = f"{error.cause} (accumulate is gradient_accumulation_steps here)"
        raise Refusal(cause, error.advice) from None


def data_parallel_ranks(accelerator: Any) -> tuple[int, int]:
    """This process's rank and the number of ranks. Processes that split one model share a rank.

    It refuses set-ups that do not give each rank whole batches of its own.
    """
    for name in "split_batches", "dispatch_batches":
        if getattr(accelerator, name):
            raise ValueError(
                f"{name}=True cuts batches up among the processes, but the sampler gives each "
                "process whole batches of its own: turn it off"
            )
    if parallel_size(accelerator, "sp_size") > 1:
        raise ValueError(
            "Ulysses sequence parallelism (sp_size) gathers the ranks' batches, and needs them all "
            "to have the same number of items: use context parallelism (cp_size) instead"
        )
    if accelerator.distributed_type == "MEGATRON_LM":
        raise ValueError(
            "Megatron-LM builds its own loaders from a fixed micro-batch size: use FSDP or "
            "DeepSpeed, or batching.torch.Loader with group= in a loop of your own"
        )
    if config := deepspeed_config(accelerator):
        # AutoTP's mesh does not exist until the model is prepared, which comes after the loader.
        size = config.get("tensor_parallel", {}).get("autotp_size") or 1
        return accelerator.process_index // size, accelerator.num_processes // size
    return shard_of_a_loader(accelerator)


def gather_each(accelerator: Any, tensor: torch.Tensor) -> list[torch.Tensor]:
    """Every process's tensor, whatever its number of rows."""
    tensor = torch.atleast_1d(tensor.detach())
    sizes = accelerator.gather(torch.tensor([len(tensor)], device=tensor.device)).tolist()
    rows = max(1, *sizes)  # an empty tensor cannot be gathered
    padded = torch.cat([tensor, tensor.new_zeros(rows - len(tensor), *tensor.shape[1:])])
    parts = accelerator.gather(padded).split(rows)
    return [part[:size] for part, size in zip(parts, sizes, strict=True)]


def on_device(accelerator: Any, loader: Any) -> Any:
    """``loader`` prepared as for one process, so that nothing is sharded again.

    The accelerator still learns of its last batch, where gradient accumulation ends.
    """
    return prepare_data_loader(
        loader,
        accelerator.device,
        num_processes=1,
        process_index=0,
        put_on_device=accelerator.device_placement,
        non_blocking=accelerator.non_blocking,
    )
