"""Packed rows as causal language models take them, and the check that their items stay apart."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
import transformers

from ..core import internal
from ..core.checks import warn_user
from ..strategies.packed.rows import PackedRows
from ..torch import collate

_IGNORED = -100
_LEAK = (
    "with attn_implementation={!r}, a packed item attends to the items before it in its row: use "
    "a causal model and a back end that separate sequences by position_ids, or AutoBatchSampler"
)


def pack_collate(
    items: Sequence[Mapping[str, Any]], *, flash_attention: bool = False, **options: Any
) -> dict[str, Any]:
    """Pack items' ``input_ids`` and ``labels`` into the inputs of a padding-free causal model.

    Without ``labels`` they are the ``input_ids``. No item's first token, and no filling, has a
    label. Other fields are left out. The options are those of `batching.torch.pack_collate`.

    Args:
        flash_attention: Add the cumulative lengths that FlashAttention needs for several rows.
    """
    fields = [(item["input_ids"], item.get("labels", item["input_ids"])) for item in items]
    for number, (ids, labels) in enumerate(fields):
        if not hasattr(labels, "__len__") or len(labels) != len(ids):
            raise ValueError(
                f"item {number} of the batch needs one label for each of its input_ids"
            )
    (ids, labels), packing = collate.pack_collate(fields, pad_value=(0, _IGNORED), **options)
    labels = labels.long().masked_fill(packing["positions"] == 0, _IGNORED)
    inputs = {"input_ids": ids.long(), "labels": labels, "position_ids": packing["positions"]}
    if flash_attention:
        edges, longest = packing["cu_seqlens"], int(packing["cu_seqlens"].diff().max())
        inputs |= {f"cu_seq_lens_{side}": edges for side in "qk"}
        inputs |= {f"max_length_{side}": longest for side in "qk"}
    return inputs | {"use_cache": False}  # with a cache, models do not look for packed sequences


def collator_for(trainer: Any) -> dict[str, Any]:
    """The loader's ``collate_fn``, if the sampler packs and the trainer's collator would pad."""
    cost = internal.cost(trainer.batch_sampler)
    own = trainer.data_collator
    padding = transformers.DataCollatorWithPadding, transformers.DataCollatorForLanguageModeling
    pads = own is transformers.default_data_collator or type(own) in padding
    if not isinstance(cost, PackedRows) or not pads:
        return {}
    if getattr(own, "mlm", False):
        raise ValueError("packed rows are for causal models: a masked one needs its own collator")
    back_end = str(getattr(trainer.model.config, "_attn_implementation", None))
    options = {"row_length": int(cost.row_length), "rows": cost.height, "gap": int(cost.gap)}
    function = partial(
        pack_collate,
        flash_attention="flash" in back_end,
        pad_to_multiple=cost.budget().pad_to_multiple,
    )
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        warn_user(
            "a sharded model cannot be tried first, so check whether " + _LEAK.format(back_end)
        )
    elif _leaks(trainer, function):
        raise ValueError(_LEAK.format(back_end))
    return {"collate_fn": partial(function, **options)}


def _leaks(trainer: Any, function: Any) -> bool:
    """Whether an item's outputs change with the item before it. No list of models could tell."""
    model, outputs = trainer.model, []
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad(), trainer.accelerator.autocast():
            for before in [1, 2, 3], [6, 5, 4]:
                inputs = trainer._prepare_inputs(
                    function([{"input_ids": x} for x in (before, [2, 1])])
                )
                outputs.append(model(**inputs).logits[0, 3:].float())
    finally:
        for module, training in modes.items():
            module.training = training
    noise = 4 * torch.finfo(model.dtype).eps * outputs[0].abs().max()
    return bool((outputs[0] - outputs[1]).abs().max() > noise)
