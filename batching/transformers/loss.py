"""Finding out what a model's loss is a mean over, by watching it computed once.

Signatures do not tell: BERT, T5, Whisper and Wav2Vec2 accept ``num_items_in_batch`` and ignore it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal
from weakref import WeakValueDictionary

import torch
from torch.overrides import TorchFunctionMode

# "next labels" are all but each item's first, which a causal language model never predicts.
Unit = Literal["items", "labels", "next labels", "sum"]
_IGNORED = -100
_DIVISIONS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}
_CONVERSIONS = {"item", "tolist", "__int__", "__float__"}


def count(unit: Unit, items: int, labels: Any) -> Any:
    """How many of ``unit`` a batch holds."""
    if unit in ("items", "sum"):
        return items
    if not isinstance(labels, torch.Tensor):
        raise ValueError("a loss that is a mean over labels needs a 'labels' tensor in each batch")
    return (labels if unit == "labels" else labels[..., 1:]).ne(_IGNORED).sum()


class LossWatch(TorchFunctionMode):
    """Notes which of PyTorch's losses are called, and what becomes of their results.

    Attributes:
        last_factor: The whole number that a loss was last multiplied by in place.
    """

    def __init__(self) -> None:
        super().__init__()
        self._from_count: Any = WeakValueDictionary()  # tensors by id, as == compares elements
        self._from_sum: Any = WeakValueDictionary()
        self._count_read = self._ctc = False
        self._targets: Any = None  # the number that the latest cross entropy was taken over
        self.last_factor = 1

    def follow(self, step_count: Any) -> None:
        """Note the ``num_items_in_batch`` that the loss is about to be given, if any."""
        if isinstance(step_count, torch.Tensor):
            self._from_count[id(step_count)] = step_count

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch the code within. A compiled model runs uncompiled there."""
        stance = getattr(torch.compiler, "set_stance", None)
        with stance("force_eager") if stance else nullcontext(), self:
            yield

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        given = [*args, *kwargs.values()]
        inputs = {
            id(x) for each in given for x in (each if type(each) in (list, tuple) else [each])
        }
        counted = any(key in self._from_count for key in inputs)
        self._count_read |= counted and name in _CONVERSIONS
        if not isinstance(result, torch.Tensor):
            return result
        if counted:
            self._from_count[id(result)] = result
        if name in _DIVISIONS:
            self._from_sum.pop(id(result), None)
        elif kwargs.get("reduction") == "sum" or any(key in self._from_sum for key in inputs):
            self._from_sum[id(result)] = result
        if name == "ctc_loss":
            self._ctc = True
        elif name in ("cross_entropy", "nll_loss") and not result.ndim:
            self._targets = args[1].ne(kwargs.get("ignore_index", _IGNORED)).sum()
        elif name in ("mul_", "__imul__") and not result.ndim and type(args[-1]) is int:
            self.last_factor = args[-1]
        return result

    def used_step_count(self, loss: torch.Tensor) -> bool:
        """Whether ``loss`` depends on ``num_items_in_batch``, and so is weighted already."""
        return self._count_read or id(loss) in self._from_count

    def unit(self, loss: torch.Tensor, labels: Any, model: Any, told: str | None) -> Unit:
        """What ``loss`` is a mean over. ``told`` is the user's word, unless it is "auto"."""
        generates = getattr(model, "can_generate", bool)()
        if told != "labels":
            if told != "items" and id(loss) in self._from_sum:
                return "sum"
            tokens = torch.is_tensor(labels) and labels.ndim > 1 and not labels.is_floating_point()
            by_token = tokens and not self._ctc and (generates or self._targets is not None)
            if told == "items" or not by_token:
                return "items"
        causal = generates and not model.config.is_encoder_decoder
        if not causal and self._targets is not None:
            causal = count("labels", 0, labels) != self._targets == count("next labels", 0, labels)
        return "next labels" if causal else "labels"
