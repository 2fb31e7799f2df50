"""What a Lightning ``Trainer`` says about itself and its processes."""

from __future__ import annotations

from typing import Any

from .._adapters.versions import require


def package_of(trainer: Any) -> str:
    """``lightning.pytorch`` or ``pytorch_lightning``: the same code, but other classes."""
    if not hasattr(trainer, "fit_loop"):
        raise TypeError(f"trainer must be a Lightning Trainer, got {type(trainer).__name__}")
    package = type(trainer.fit_loop).__module__.partition(".loops")[0]
    require(package.partition(".")[0], "torch")
    return package


def ranks_of(trainer: Any) -> tuple[int, int] | None:
    """This process's data-parallel rank and the number of ranks, once the trainer runs."""
    if trainer.state.status != "running":  # its processes may not exist yet
        return None
    ranks = trainer.distributed_sampler_kwargs
    return (ranks["rank"], ranks["num_replicas"]) if ranks else (0, 1)


def check_one_loader(trainer: Any) -> None:
    """Refuse to train from several loaders at once."""
    if isinstance(trainer.train_dataloader, list | tuple | dict) and trainer.train_dataloader:
        raise ValueError(
            "Lightning restarts combined training loaders in mid-epoch, which loses their "
            "position: pass one Loader, over a ConcatDataset with batching.Mix for the weights, "
            "or over one stream that mixes the sources"
        )
