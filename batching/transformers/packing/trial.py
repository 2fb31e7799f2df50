"""Trying a model on a real packed batch, as no list of models could tell which keep items apart."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...torch.check.influence import influence
from ...torch.check.sandbox import Sandbox
from .. import private
from ..outputs import bare_model, on_outputs, tensors_in
from .collate import Collate, Item, is_packed_by_us


class _Reached(BaseException):
    """Ends a call at the last hidden states, before the logits take memory or metrics are kept."""

    def __init__(self, states: Tensor) -> None:
        self.states = states


def leaks(trainer: Any, items: list[Item], collate: Collate) -> bool | None:
    """Whether an item's outputs depend on others in its row; ``None`` if that cannot be found out.

    The batch goes through the trainer's own ``compute_loss``, in training mode.
    """
    if not all(isinstance(item, Mapping) and "input_ids" in item for item in items):
        return None
    owners = _owners(items, collate)
    if owners is None:
        return None
    watched = second_items(owners)
    if not watched.any():
        return None

    batch = dict(private.on_device(trainer, collate(copy.deepcopy(items))))
    if batch["input_ids"].shape != owners.shape:
        return None
    others = ~watched
    if not is_packed_by_us(batch):
        others &= owners > 0  # what another collator adds may be an item's special tokens
    return has_gradient_between(trainer, batch, others, watched)


def has_gradient_between(
    trainer: Any, batch: dict[str, Any], others: Tensor, watched: Tensor
) -> bool | None:
    """Whether the ``watched`` tokens' states depend on the ``others``; ``None`` if unknown."""
    ids = batch["input_ids"]
    changed = batch | {"input_ids": ids + others.to(ids.device)}
    model = bare_model(trainer)
    sandbox = Sandbox(partial(_hidden_states, trainer, model), model)
    share = influence(sandbox, batch, changed, lambda found: [each[watched] for each in found])
    return None if share is None else share > 0


def _owners(items: list[Item], collate: Collate) -> Tensor | None:
    """For each token of the batch, its item's number from 1; 0 for what the collator adds."""

    def collated(numbers: Any) -> Any:
        marked = copy.deepcopy([dict(item) for item in items])
        for item, number in zip(marked, numbers, strict=True):
            item["input_ids"] = _filled(item["input_ids"], number)
        return collate(marked).get("input_ids")

    blank = collated([0] * len(items))
    numbered = collated(range(1, len(items) + 1))
    if not isinstance(blank, Tensor) or blank.ndim != 2 or blank.shape != numbered.shape:
        return None
    return numbered - blank


def _filled(ids: Any, value: int) -> Any:
    return [value] * len(ids) if isinstance(ids, list | tuple) else ids * 0 + value


def second_items(owners: Tensor) -> Tensor:
    """The tokens of every second item in each row, so that all their neighbours are others."""
    chosen = []
    for row in owners:
        chosen += row[row > 0].unique_consecutive()[1::2].tolist()
    return torch.isin(owners, torch.tensor(chosen, dtype=owners.dtype))


def _hidden_states(trainer: Any, model: Any, /, **inputs: Any) -> list[Tensor]:
    """The output of the model's backbone, or else its own; none if neither follows the tokens."""
    shape = inputs["input_ids"].shape

    def stop_at_states(module: Any, given: Any, output: Any) -> None:
        for each in tensors_in(output):
            if each.requires_grad and each.ndim > 2 and each.shape[:2] == shape:
                raise _Reached(each)

    model.train()
    with on_outputs(model, stop_at_states), trainer.accelerator.autocast():
        try:
            _compute(trainer, model, inputs)
        except _Reached as reached:
            return [reached.states]
    return []


def _compute(trainer: Any, model: Any, inputs: dict[str, Any]) -> None:
    try:
        trainer.compute_loss(model, dict(inputs))
    except Exception:  # a subclass may need what training has yet to set up, such as its schedule
        model(**inputs)
