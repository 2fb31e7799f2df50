"""What the core reads of trainers beyond their documented interfaces."""

from __future__ import annotations

from typing import Any


def loading_checkpoint(trainer: Any) -> dict[str, Any]:
    """The checkpoint that a Lightning trainer has not finished restoring; empty if none."""
    return trainer._checkpoint_connector._loaded_checkpoint


def batches_to_skip(loader: Any) -> int | None:
    """The batches that a recovered SpeechBrain loader is about to pass over."""
    return getattr(loader, "_speechbrain_recovery_skip_to", None)


def drop_fetcher(trainer: Any) -> None:
    """Keep Lightning from tearing down a half-started loader, which would hide the first error."""
    trainer.fit_loop._data_fetcher = None
