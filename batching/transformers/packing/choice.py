"""Which collator a trainer's packed batches get, and the set-ups that are refused."""

from __future__ import annotations

import copy
import inspect
from functools import partial
from typing import Any

import transformers

from ...accelerate.private import parallel_size
from ...core import internal
from ...core.checks import warn_user
from ...core.errors import Refusal
from ...strategies.packed.rows import PackedRows
from ...torch.check.sandbox import seeded
from ...torch.distributed import gather
from .. import private
from .collate import Collate, Repacked, is_packed_by_us, pack_collate, pack_fields
from .positions import check_positions
from .trial import leaks

_PAD_INSTEAD = "use AutoBatchSampler with a collator that pads"
_CHECK_YOURSELF = "check it with batching.torch.check_model"


def check_packing(trainer: Any) -> None:
    """Refuse packed rows where no collator could make them right."""
    if _may_pack(trainer) and parallel_size(trainer.accelerator, "cp_size") > 1:
        raise Refusal(
            "context parallelism (cp_size) drops the mask that keeps packed items apart",
            _PAD_INSTEAD,
        )


def warn_of_packed_stream(trainer: Any) -> None:
    """Say that the model is not tried, as that would take items out of the stream."""
    if _is_known_to_pack(trainer.data_collator):
        warn_user(
            "on a stream, the model is not tried for whether it keeps packed items apart: start "
            "once with a batch_sampler on a few items"
        )


def collator_for(trainer: Any, dataset: Any, own: Collate) -> Collate:
    """The trainer's ``own`` collator, or one that packs what that pads. Packed rows are tried."""
    if not _may_pack(trainer):
        return own
    with seeded(0):  # datasets and collators may draw random numbers
        items = _fullest_batch(trainer, dataset)
        shortest = min(items, key=lambda item: len(_ids_of(item)))
        if not len(_ids_of(own([copy.deepcopy(shortest)]))):
            return own  # no language model; utterances, say, are joined to be heard together
        if not _pads(own, shortest, two_fit=len(items) > 1):
            _try(trainer, items, own, must_tell=False)
            return own
        rows = internal.cost(trainer.batch_sampler)
        if not isinstance(rows, PackedRows):
            return own
        _check_causal(trainer)
        repacked = Repacked(own, _packer(trainer.model, rows), _arguments_of(trainer.model))
        _try(trainer, [repacked.unpadded(item) for item in items], repacked.pack, must_tell=True)
        return repacked


def _may_pack(trainer: Any) -> bool:
    """Whether the sampler or the collator suggests that items share rows."""
    cost = internal.cost(trainer.batch_sampler)
    counts_no_padding = isinstance(cost, PackedRows) or not cost.budget().padded
    return counts_no_padding or _is_known_to_pack(trainer.data_collator)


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
                if not trainer.skip_bad:  # which reports it when training gets there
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
            _PAD_INSTEAD,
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


def _arguments_of(model: Any) -> frozenset[str]:
    return frozenset(inspect.signature(model.forward).parameters) | {"labels"}


def _try(trainer: Any, items: list[Any], collate: Collate, must_tell: bool) -> None:
    """Refuse a model that mixes or misplaces items; with ``must_tell``, also an untried one."""
    check_positions(trainer.model, collate(copy.deepcopy(items)))
    question = "whether it keeps packed items apart"
    if private.is_sharded(trainer):
        warn_user(f"a sharded model cannot be tried for {question}: start once without sharding")
        return
    verdicts = gather(leaks(trainer, items, collate))  # so that all processes stop, or none
    if any(verdicts):
        raise _leak(trainer.model)
    if None in verdicts:
        cause = f"the input_ids cannot be followed through the model, to find out {question}"
        if must_tell:
            raise Refusal(cause, f"{_PAD_INSTEAD}, or pack in a collator and {_CHECK_YOURSELF}")
        warn_user(f"{cause}: {_CHECK_YOURSELF}")


def _leak(model: Any) -> Refusal:
    back_end = private.attention_back_end(model)
    advice = "use a causal model and a back end that separate sequences by position_ids"
    if "flash" in back_end:
        advice += " (some do so only in batches of one row: leave out row_length)"
    return Refusal(
        f"in {type(model).__name__} with attn_implementation={back_end!r}, a packed item attends "
        "to the items before it in its row",
        f"{advice}, or {_PAD_INSTEAD}",
    )
