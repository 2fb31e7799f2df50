"""Trying a model on the first packed batch of training, where no trial was possible before.

A stream's items cannot be read ahead, and a sharded model runs only once it is wrapped.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...core.errors import Refusal
from ...torch.distributed import gather
from .. import private
from ..outputs import differ, first_outputs
from ..trl import metrics_of
from .choice import PAD_INSTEAD, leak_refusal, may_pack
from .positions import check_positions
from .trial import has_gradient_between, second_items

_ROUNDING = 1e-5  # experts round differently when other tokens change the shapes of their products
_QUESTION = "whether the model keeps packed items apart"


class FirstBatchTrial:
    """Looks at training batches until one shows whether items share rows, and then tries the model.

    Every process must show it the same number of batches.
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._is_done = False

    def see(self, batch: Any, items: int) -> None:
        """Raise if the batch is packed, and the model mixes or misplaces its items."""
        trainer = self._trainer
        if self._is_done or private.train_loader(trainer).packing_was_tried:
            return
        layouts = gather(self._layout(batch, items))
        if "packed without positions" in layouts:
            raise Refusal(
                f"the collator packs items without position_ids, so no trial can tell {_QUESTION}",
                f"return position_ids that restart at each item, or {PAD_INSTEAD}",
            )
        if "packed" in layouts:
            self._try(dict(private.on_device(trainer, batch)))
        self._is_done = "packed" in layouts or "padded" in layouts

    def _layout(self, batch: Any, items: int) -> str:
        ids = batch.get("input_ids") if isinstance(batch, Mapping) else None
        if not isinstance(ids, Tensor) or ids.ndim != 2:
            return "padded"
        if items < 2:
            return "unknown"
        owners = _owners(batch)
        if owners is None:
            return "packed without positions" if len(ids) < items else "padded"
        if len(ids) >= items and not may_pack(self._trainer):
            return "padded"
        return "packed" if second_items(owners).any() else "unknown"

    def _try(self, batch: dict[str, Any]) -> None:
        trainer = self._trainer
        check_positions(trainer.model, batch)
        owners = _owners(batch)
        if owners is None:  # only another rank's batch is packed
            owners = torch.zeros(batch["input_ids"].shape, dtype=torch.int64)
        watched = second_items(owners)
        verdicts: list[bool | None] = [None]
        if not private.is_sharded(trainer):
            leaks = watched.any() and has_gradient_between(trainer, batch, ~watched, watched)
            verdicts = gather(None if leaks is None else bool(leaks))
        if None in verdicts:
            verdicts = gather(_outputs_change(trainer, batch, watched))
        if any(verdicts):
            raise leak_refusal(trainer.model)
        if None in verdicts:
            raise Refusal(
                f"the model gives no output for each token, so no trial can tell {_QUESTION}",
                PAD_INSTEAD,
            )


def _owners(batch: Mapping[str, Any]) -> Tensor | None:
    """For each token, a number for its item; 0 for filling, whose positions do not count up."""
    positions = batch.get("position_ids")
    if not isinstance(positions, Tensor) or positions.shape != batch["input_ids"].shape:
        return None
    goes_on = torch.nn.functional.pad(positions.diff() == 1, (1, 0))
    numbers = (~goes_on).flatten().cumsum(0).reshape(positions.shape)
    return numbers.where(goes_on | goes_on.roll(-1, 1), 0).cpu()


def _outputs_change(trainer: Any, batch: dict[str, Any], watched: Tensor) -> bool | None:
    """Whether the watched tokens' outputs change with the other tokens; ``None`` without any."""
    ids = batch["input_ids"]
    watched = watched.to(ids.device)
    metrics = metrics_of(trainer)
    compute_loss = metrics.counting(trainer.compute_loss, 0)

    def states(tokens: Tensor) -> list[Tensor]:
        inputs = batch | {"input_ids": tokens}
        with metrics.withheld():
            outputs = first_outputs(trainer, lambda model: compute_loss(model.train(), inputs))
        return [each[watched] for each in outputs if each.shape[:2] == ids.shape]

    before = states(ids)
    after = states(ids.where(watched, (ids - 1).abs()))  # other tokens, within the vocabulary
    return differ(before[0], after[0], _ROUNDING) if before else None
