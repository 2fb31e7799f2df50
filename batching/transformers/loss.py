"""Finding out what a model's loss is a mean over, by watching it computed once.

Signatures do not tell: BERT, T5, Whisper and Wav2Vec2 accept ``num_items_in_batch`` and ignore it.
"""

from __future__ import annotations

from typing import Any, Literal

import torch
from torch.overrides import TorchFunctionMode

# "next labels" are all but each item's first, which a causal language model never predicts.
Unit = Literal["items", "labels", "next labels", "sum"]
IGNORED = -100
_DIVISIONS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}
_CONVERSIONS = {"item", "tolist", "__int__", "__float__"}


def count(unit: Unit, items: int, labels: Any) -> Any:
    """How many of ``unit`` a batch holds."""
    if unit in ("items", "sum"):
        return items
    if not isinstance(labels, torch.Tensor):
        raise ValueError("a loss that is a mean over labels needs a 'labels' tensor in each batch")
    return (labels if unit == "labels" else labels[..., 1:]).ne(IGNORED).sum()


class LossWatch(TorchFunctionMode):
    """Notes which of PyTorch's losses are called within it, and what becomes of their results.

    ``torch.compile`` traces it along with a compiled part of a model, which so stays compiled. It
    therefore keeps to what that can trace: lists, and comparisons by identity.

    Attributes:
        last_factor: The whole number that a loss was last multiplied by in place.
    """

    def __init__(self) -> None:
        super().__init__()
        self._from_count: list[torch.Tensor] = []
        self._from_sum: list[torch.Tensor] = []
        self._count_read = self._ctc = False
        self._targets: Any = None  # the number that the latest cross entropy was taken over
        self.last_factor = 1

    def follow(self, step_count: Any) -> None:
        """Note the ``num_items_in_batch`` that the loss is about to be given, if any."""
        if isinstance(step_count, torch.Tensor):
            self._from_count.append(step_count)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        given = [*args, *kwargs.values()]
        counted = _any_among(given, self._from_count)
        if counted and name in _CONVERSIONS:
            self._count_read = True
        if not isinstance(result, torch.Tensor):
            return result

        if counted:
            self._from_count.append(result)
        if name in _DIVISIONS:
            if _any_among([result], self._from_sum):  # it was divided in place
                self._from_sum = [each for each in self._from_sum if each is not result]
        elif kwargs.get("reduction") == "sum" or _any_among(given, self._from_sum):
            self._from_sum.append(result)

        if name == "ctc_loss":
            self._ctc = True
        elif name in ("cross_entropy", "nll_loss") and not result.ndim:
            self._targets = args[1].ne(kwargs.get("ignore_index", IGNORED)).sum()
        elif name in ("mul_", "__imul__") and not result.ndim and type(args[-1]) is int:
            self.last_factor = args[-1]
        return result

    def used_step_count(self, loss: torch.Tensor) -> bool:
        """Whether ``loss`` depends on ``num_items_in_batch``, and so is weighted already."""
        return self._count_read or _any_among([loss], self._from_count)

    def unit(self, loss: torch.Tensor, labels: Any, model: Any, told: str | None) -> Unit:
        """What ``loss`` is a mean over. ``told`` is the user's word, unless it is "auto"."""
        generates = getattr(model, "can_generate", bool)()
        if told != "labels":
            if told != "items" and _any_among([loss], self._from_sum):
                return "sum"
            tokens = torch.is_tensor(labels) and labels.ndim > 1 and not labels.is_floating_point()
            by_token = tokens and not self._ctc and (generates or self._targets is not None)
            if told == "items" or not by_token:
                return "items"
        causal = generates and not model.config.is_encoder_decoder
        if not causal and self._targets is not None:
            causal = count("labels", 0, labels) != self._targets == count("next labels", 0, labels)
        return "next labels" if causal else "labels"


def _any_among(values: Any, tensors: list[torch.Tensor]) -> bool:
    """Whether one of the values, or of the entries of a list among them, is one of the tensors."""
    for value in values:
        for each in value if type(value) in (list, tuple) else [value]:
            for tensor in tensors:
                if each is tensor:
                    return True
    return False
