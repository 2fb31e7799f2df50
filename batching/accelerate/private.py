"""What we use of Accelerate beyond its documented interface. A test checks each name."""

from __future__ import annotations

from typing import Any

from accelerate.data_loader import DataLoaderStateMixin, prepare_data_loader
from torch.utils.data import DataLoader


class PreparedLoader(DataLoaderStateMixin):
    """Stands in for a prepared ``DataLoader``, from which Accelerate learns of an epoch's end."""

    def __init__(self, accelerator: Any) -> None:
        self.gradient_state = accelerator.gradient_state

    def __enter__(self) -> PreparedLoader:
        self.begin()
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def note(self, ends_epoch: bool) -> None:
        """Say whether the next batch is the last, which ends the accumulation."""
        self.end_of_dataloader = ends_epoch


def set_batches_done(accelerator: Any, count: int) -> None:
    """Set the count by which ``accumulate`` finds the optimiser's steps."""
    accelerator.step = count


def forget_preparation(model: Any) -> bool:
    """Let ``prepare`` wrap a model that it would pass over as done; say whether it was prepared."""
    was_prepared = getattr(model, "_is_accelerate_prepared", False)
    if was_prepared:
        model._is_accelerate_prepared = False
    return was_prepared


def parallel_size(accelerator: Any, name: str) -> int:
    """The ``sp_size`` or ``cp_size``; 1 in releases that do not have it yet."""
    return getattr(getattr(accelerator, "parallelism_config", None), name, 1)


def shard_of_a_loader(accelerator: Any) -> tuple[int, int]:
    """Which share of the batches a prepared loader would give this process, and of how many."""
    older = getattr(accelerator.state, "torch_tp_plugin", None)  # before parallelism_config
    mesh = getattr(accelerator, "torch_device_mesh", getattr(older, "torch_device_mesh", None))
    probe = prepare_data_loader(DataLoader([0]), torch_device_mesh=mesh)  # type: ignore[arg-type]
    shard = probe.batch_sampler  # on one process it is PyTorch's own
    return getattr(shard, "process_index", 0), getattr(shard, "num_processes", 1)


def deepspeed_config(accelerator: Any) -> dict[str, Any]:
    """The configuration that DeepSpeed will be started with; empty without DeepSpeed."""
    plugin = accelerator.state.deepspeed_plugin
    return {} if plugin is None else plugin.deepspeed_config
