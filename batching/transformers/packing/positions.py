"""Models that keep packed items apart, but place them otherwise than they would alone.

No gradient shows that, so the trial cannot find it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ...core.errors import Refusal


def check_positions(model: nn.Module, batch: Mapping[str, Any]) -> None:
    """Refuse a packed batch whose items the model would take to be at other positions."""
    positions = batch.get("position_ids")
    if isinstance(positions, Tensor):
        _check_start(model, int(positions.flatten()[0]))
        _check_row_length(model, positions.shape[-1])


def _check_start(model: nn.Module, start: int) -> None:
    first = _first_position(model)
    if start < first:
        raise Refusal(
            f"{type(model).__name__} counts positions from {first}, and the packed items' "
            f"position_ids start at {start}",
            f"pack with DataCollatorWithFlattening(position_ids_start={first}), or use "
            "AutoBatchSampler with a collator that pads",
        )


def _first_position(model: nn.Module) -> int:
    """RoBERTa and its kin keep a position for padding, and count from the one after it."""
    for name, module in model.named_modules():
        is_table = name.endswith("position_embeddings") and isinstance(module, nn.Embedding)
        if is_table and module.padding_idx is not None:
            return module.padding_idx + 1
    return 0


def _check_row_length(model: Any, row_length: int) -> None:
    """Llama 4 scales attention far into a sequence, and measures that from the start of the row."""
    for module in model.modules():
        if getattr(module, "attn_temperature_tuning", False) and row_length >= module.floor_scale:
            raise Refusal(
                f"{type(model).__name__} scales attention by a token's place in its row, not in "
                f"its item, in rows of {module.floor_scale:,} tokens or more",
                "use a shorter row_length, or AutoBatchSampler with a collator that pads",
            )
