"""The set-ups of TRL that cannot work on our batches."""

from __future__ import annotations

from typing import Any

import transformers

from ...core import internal
from ...core.errors import Refusal
from ...strategies.packed.rows import PackedRows
from .metrics import MEANS, kind_of
from .private import has_own_batches, trl_classes

_USE_STOCK = "use it without batching's Trainer"
_NOT_BY_PAIR = {
    "aot": "ranks the pairs within a batch",
    "aot_unpaired": "ranks the completions within a batch",
    "sft": "is a mean over tokens, while the trainer weights DPO's batches by their pairs",
}


def check_trl_class(trainer: Any) -> None:
    """Refuse an unsupported TRL trainer, before its constructor can raise a misleading error."""
    for base in trl_classes(trainer):
        name = base.__name__
        if name in MEANS or name.startswith("_") or not issubclass(base, transformers.Trainer):
            continue
        if has_own_batches(base):
            raise Refusal(f"{name} needs a sampler of its own", _USE_STOCK)
        if name == "KTOTrainer":
            raise Refusal(
                "KTOTrainer pairs each item with its neighbours in fixed, sequential batches, "
                "which batching by length would break up",
                _USE_STOCK,
            )
        raise Refusal(
            f"{name}'s loss is not known to be right on batches of different sizes, and only "
            f"{', '.join(MEANS)} are supported",
            _USE_STOCK,
        )


def check_trl_options(trainer: Any) -> None:
    """Refuse the options of a supported TRL trainer that need other batches."""
    kind = kind_of(trainer)
    sampler = trainer.batch_sampler
    if kind and sampler is not None and isinstance(internal.cost(sampler), PackedRows):
        if kind != "SFTTrainer":
            raise Refusal(
                f"{kind} needs a row for each side of a pair, so its items cannot be packed",
                "use AutoBatchSampler, with twice the longer side as each pair's length",
            )
        if trainer.args.packing:
            raise Refusal(
                "packing=True has packed the items already, and PackedBatchSampler would again",
                "set packing=False",
            )

    if kind == "DPOTrainer":
        for loss, reason in _NOT_BY_PAIR.items():
            if loss in trainer.args.loss_type:
                raise Refusal(
                    f"DPO's loss {loss!r} {reason}, so it depends on which pairs share a batch",
                    "choose another loss_type, or use TRL's DPOTrainer without batching's Trainer",
                )
