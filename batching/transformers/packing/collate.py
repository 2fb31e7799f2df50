"""Packed rows as causal language models take them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...core.errors import Refusal
from ...torch import collate
from ..loss import IGNORED

Item = Mapping[str, Any]
Collate = Callable[[list[Any]], Any]
_OWN_COLLATOR = "pass a collator that packs such items, or use AutoBatchSampler"


def pack_collate(
    items: Sequence[Item], *, flash_attention: bool = False, **options: Any
) -> dict[str, Any]:
    """Pack items' ``input_ids`` and ``labels`` into the inputs of a padding-free causal model.

    Without ``labels`` they are the ``input_ids``. No item's first token, and no filling, has a
    label. Other fields are left out. The options are those of `batching.torch.pack_collate`.

    Args:
        flash_attention: Add the cumulative lengths that FlashAttention needs for several rows.
    """
    kept = [{key: item[key] for key in ("input_ids", "labels") if key in item} for item in items]
    return pack_fields(kept, flash_attention=flash_attention, **options)


def pack_fields(items: Sequence[Item], *, flash_attention: bool, **options: Any) -> dict[str, Any]:
    """As `pack_collate`, with all fields. Each must have a value for every token."""
    labelled = []
    for number, item in enumerate(items):
        ids = item["input_ids"]
        labels = item.get("labels", ids)
        if not hasattr(labels, "__len__") or len(labels) != len(ids):
            raise ValueError(
                f"item {number} of the batch needs one label for each of its input_ids"
            )
        labelled.append({"input_ids": ids, **item, "labels": labels})
    fillers = {name: IGNORED for item in labelled[:1] for name in item if name.endswith("labels")}
    options["field"] = "input_ids"  # whichever fields a loader found in the dataset
    inputs, packing = collate.pack_collate(labelled, pad_value=fillers, **options)

    positions = packing["positions"]
    inputs["input_ids"] = inputs["input_ids"].long()
    inputs["labels"] = inputs["labels"].long().masked_fill(positions == 0, IGNORED)
    inputs["position_ids"] = positions
    inputs["use_cache"] = False  # with a cache, models do not look for packed sequences
    if flash_attention:
        edges = packing["cu_seqlens"]
        inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = edges
        inputs["max_length_q"] = inputs["max_length_k"] = int(edges.diff().max())
    return inputs


def is_packed_by_us(batch: Mapping[str, Any]) -> bool:
    """Whether a batch is one of `pack_fields`. No other collator says whether to use a cache."""
    return "position_ids" in batch and batch.get("use_cache") is False


@dataclass(frozen=True)
class Repacked:
    """Packs what a collator that pads makes of each item, with the labels that it masks.

    Attributes:
        pad: That collator. It gets one item at a time, so no padded batch is ever built.
        pack: `pack_fields`, set up for the sampler's rows.
    """

    pad: Collate
    pack: Collate

    def __call__(self, items: list[Any]) -> Any:
        """The packed batch."""
        return self.pack([self.unpadded(item) for item in items])

    def unpadded(self, item: Any) -> dict[str, Tensor]:
        """The item's fields with a value for each token, as the model would get them."""
        fields = {name: value for name, value in self.pad([item]).items() if value is not None}
        ids = fields.get("input_ids")
        if not isinstance(ids, Tensor) or ids.ndim != 2 or len(ids) != 1:
            raise Refusal(
                "packing needs one row of input_ids for each item, and the collator gives "
                + (f"the shape {tuple(ids.shape)}" if isinstance(ids, Tensor) else "none"),
                _OWN_COLLATOR,
            )
        mask = fields.pop("attention_mask", None)
        if mask is not None and mask.shape != ids.shape:
            raise Refusal("packing would drop the collator's own attention mask", _OWN_COLLATOR)
        real = _place_of(item, ids[0]) if mask is None else mask[0].bool()

        positions = fields.pop("position_ids", None)
        if positions is not None and (positions[0, real].diff() != 1).any():
            raise Refusal("the items are packed rows already", "give the sampler single sequences")

        kept = {}
        for name, value in fields.items():
            if not isinstance(value, Tensor) or value.shape[:2] != ids.shape:
                raise Refusal(
                    f"the collator's field {name!r} does not have a value for each token",
                    "leave it out, or use AutoBatchSampler",
                )
            kept[name] = value[0, real]
        return kept


def _place_of(item: Any, row: Tensor) -> slice:
    """Where an item lies in a row that comes without an attention mask."""
    if not isinstance(item, Mapping) or "input_ids" not in item:
        return slice(None)
    ids = torch.as_tensor(item["input_ids"]).to(row.dtype)
    for place in slice(len(ids)), slice(len(row) - len(ids), None):
        if torch.equal(row[place], ids):
            return place
    return slice(None)  # the collator has changed the tokens
