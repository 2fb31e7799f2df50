"""Models that keep packed items apart, but place them otherwise than they would alone.

No gradient shows that, so the trial cannot find it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ...core.errors import Refusal


def check_positions(model: nn.Module, batch: Mapping[str, Any]) -> None:
    """Refuse a packed batch whose ``position_ids`` start below the model's first position."""
    positions = batch.get("position_ids")
    if not isinstance(positions, Tensor):
        return
    start = int(positions.flatten()[0])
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
