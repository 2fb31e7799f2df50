"""Which collator a trainer's packed batches get, and the set-ups that are refused."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import transformers

from ...accelerate.private import parallel_size
from ...core import internal
from ...core.errors import Refusal
from ...strategies.packed.rows import PackedRows
from ...torch.check.sandbox import seeded
from ...torch.distributed import gather
from .. import private
from .collate import Collate, Repacked, is_packed_by_us, pack_collate, pack_fields
from .positions import check_positions
from .trial import leaks

PAD_INSTEAD = "use AutoBatchSampler with a collator that pads"


def check_packing(trainer: Any) -> None:
    """Refuse packed rows where no collator could make them right."""
    if may_pack(trainer) and parallel_size(trainer.accelerator, "cp_size") > 1:
        raise Refusal(
            "context parallelism (cp_size) drops the mask that keeps packed items apart",
            PAD_INSTEAD,
        )


def collator_for(trainer: Any, dataset: Any, own: Collate) -> tuple[Collate, bool]:
    """The trainer's ``own`` collator, or a packing wrapper; and whether a trial passed."""
    if trainer.batch_sampler is None or not may_pack(trainer):
        return own, False
    with seeded(0):  # datasets and collators may draw random numbers
        items = _fullest_batch(trainer, dataset)
        shortest = min(items, key=lambda item: len(_ids_of(item)))
        if not len(_ids_of(own([copy.deepcopy(shortest)]))):
            return own, False  # no language model; utterances, say, are joined to be heard together
        if not _pads(own, shortest, two_fit=len(items) > 1):
            return own, _try(trainer, items, own)
        rows = internal.cost(trainer.batch_sampler)
        if not isinstance(rows, PackedRows):
            return own, False
        _check_causal(trainer)
        repacked = Repacked(own, _packer(trainer.model, rows))
        return repacked, _try(trainer, [repacked.unpadded(item) for item in items], repacked.pack)


def may_pack(trainer: Any) -> bool:
    """Whether the sampler or the collator suggests that items share rows."""
    if trainer.batch_sampler is not None:
        cost = internal.cost(trainer.batch_sampler)
        if isinstance(cost, PackedRows) or not cost.budget().padded:
            return True
    return _is_known_to_pack(trainer.data_collator)


def _is_known_to_pack(collator: Any) -> bool:
    return (
        isinstance(collator, transformers.DataCollatorWithFlattening)
        or getattr(collator, "func", collator) is pack_collate
        or getattr(collator, "padding_free", False)  # TRL's
    )


def _fullest_batch(trainer: Any, dataset: Any) -> list[Any]:
    """The items of the first epoch's batch with the most, and so with the most neighbours."""
    plan = trainer.batch_sampler.plan(0, all_ranks=True)
    items = []
    for number in (-plan.sizes).argsort(kind="stable").tolist():
        for index in plan[number]:
            try:
                items.append(dataset[index])
            except Exception:
                if not trainer.skip_bad:  # with skip_bad, training reports the item
                    raise
        if items:
            return items
    raise RuntimeError("no item of the first epoch can be loaded")


def _pads(collate: Collate, item: Any, two_fit: bool) -> bool:
    """Whether each item gets rows of its own. Equal items suit a collator that only stacks."""
    one = collate([copy.deepcopy(item)])
    if is_packed_by_us(one):
        return False
    if not two_fit:
        return "attention_mask" in one or "position_ids" not in one
    two = collate([copy.deepcopy(item), copy.deepcopy(item)])
    return len(two["input_ids"]) > len(one["input_ids"])


def _ids_of(fields: Any) -> Any:
    return fields.get("input_ids", ()) if hasattr(fields, "get") else ()


def _check_causal(trainer: Any) -> None:
    model = trainer.model
    if getattr(trainer.data_collator, "mlm", False):
        raise Refusal("packed rows are for causal models", "a masked one needs its own collator")
    if not hasattr(model, "can_generate"):
        return
    if model.config.is_encoder_decoder or not model.can_generate():
        raise Refusal(
            f"packed rows are for causal language models, and {type(model).__name__} is none",
            PAD_INSTEAD,
        )


def _packer(model: Any, rows: PackedRows) -> Collate:
    return partial(
        pack_fields,
        flash_attention="flash" in private.attention_back_end(model),
        row_length=int(rows.row_length),
        rows=rows.height,
        gap=int(rows.gap),
        pad_to_multiple=rows.budget().pad_to_multiple,
    )


def _try(trainer: Any, items: list[Any], collate: Collate) -> bool:
    """Refuse a model that mixes or misplaces items. ``False`` if that cannot be found out yet."""
    check_positions(trainer.model, collate(copy.deepcopy(items)))
    if private.is_sharded(trainer):
        return False
    verdicts = gather(leaks(trainer, items, collate))  # so that all processes stop, or none
    if any(verdicts):
        raise leak_refusal(trainer.model)
    return None not in verdicts


def leak_refusal(model: Any) -> Refusal:
    """The error for a model whose packed items see each other."""
    back_end = private.attention_back_end(model)
    advice = "use a causal model and a back end that separate sequences by position_ids"
    if "flash" in back_end:
        advice += " (some do so only in batches of one row: leave out row_length)"
    return Refusal(
        f"in {type(model).__name__} with attn_implementation={back_end!r}, a packed item attends "
        "to the items before it in its row",
        f"{advice}, or {PAD_INSTEAD}",
    )
