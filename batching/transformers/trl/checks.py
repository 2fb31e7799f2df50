"""The set-ups of TRL that cannot work on our batches, and those that work only roughly."""

from __future__ import annotations

from typing import Any

from ...core import internal
from ...core.checks import warn_user
from ...core.errors import Refusal
from ...strategies.packed.rows import PackedRows
from .metrics import kind_of
from .private import has_own_batches, trl_classes

_UNSPLITTABLE = {"aot", "aot_unpaired", "sft"}  # DPO's losses that are no mean over pairs


def check_trl(trainer: Any) -> None:
    """Refuse or warn, if the trainer is one of TRL's."""
    bases = trl_classes(trainer)
    if not bases:
        return
    name = bases[0].__name__
    if any(map(has_own_batches, bases)):
        raise Refusal(f"{name} needs a sampler of its own", "use it without batching's Trainer")
    kind = kind_of(trainer)
    if kind is None:
        warn_user(
            f"{name} is untested on batches of different sizes: its metrics are means over "
            "batches, and its loss must be a mean over items or labels"
        )

    sampler = trainer.batch_sampler
    if sampler is not None and isinstance(internal.cost(sampler), PackedRows):
        if kind in ("DPOTrainer", "RewardTrainer"):
            raise Refusal(
                f"{name} needs a row for each side of a pair, so its items cannot be packed",
                "use AutoBatchSampler, with twice the longer side as each pair's length",
            )
        if getattr(trainer.args, "packing", False):
            raise Refusal(
                "packing=True has packed the items already, and PackedBatchSampler would again",
                "set packing=False",
            )

    if kind == "DPOTrainer" and (losses := _UNSPLITTABLE & set(trainer.args.loss_type)):
        warn_user(
            f"DPO's loss {min(losses)!r} is no mean over pairs, so its gradient depends on which "
            "pairs share a batch"
        )
