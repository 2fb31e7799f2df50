"""Finding out what a model's loss is a mean over, by watching it computed.

Signatures do not tell: BERT, T5, Whisper and Wav2Vec2 accept ``num_items_in_batch`` and ignore it.
Instead, the number that the loss was divided by is compared with the batch's items and labels.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

from .outputs import bare_model

# "next labels" are all but each item's first, which a causal language model never predicts.
Unit = Literal["items", "labels", "next labels", "sum"]
IGNORED = -100
_DIVISIONS = {"div", "div_", "divide", "true_divide", "__truediv__", "__itruediv__"}
_IN_PLACE_PRODUCTS = {"mul_", "__imul__"}
_PRODUCTS = {"mul", "multiply", "__mul__", "__rmul__"} | _IN_PLACE_PRODUCTS
_CONVERSIONS = {"item", "tolist", "__int__", "__float__"}
_CROSS_ENTROPIES = {"cross_entropy", "nll_loss"}
_LOSS_ENDINGS = ("_loss", "cross_entropy", "_with_logits", "kl_div")
_EPSILON = 0.01  # the most that a loss may add to its count, against a division by zero


def count(unit: Unit, items: int, labels: Any) -> Any:
    """How many of ``unit`` a batch holds."""
    if unit in ("items", "sum"):
        return items
    if not isinstance(labels, Tensor):
        raise ValueError("a loss that is a mean over labels needs a 'labels' tensor in each batch")
    return (labels if unit == "labels" else labels[..., 1:]).ne(IGNORED).sum()


class _Call(NamedTuple):
    """A PyTorch call that gave a scalar, stacked scalars, or scaled a tensor by a scalar.

    Large tensors are ``None`` here, so that the record keeps no activations alive.
    """

    name: str
    operands: list[Any]
    result: Tensor | None
    reduction: str | None
    terms: Any  # how many values were reduced


class LossWatch(TorchFunctionMode):
    """Records the scalar arithmetic of one loss.

    ``torch.compile`` traces the watch along with a compiled part of a model, which so stays
    compiled. The watch therefore uses only lists and comparisons by identity.

    Attributes:
        calls: The recorded calls, in order.
        targets: The number of targets in the latest cross entropy.
        last_factor: The whole number that the loss was last multiplied by in place.
    """

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []
        self.targets: Any = None
        self.last_factor = 1
        self._from_count: list[Tensor] = []
        self._count_read = False

    def follow(self, step_count: Any) -> None:
        """Note the ``num_items_in_batch`` that the loss is about to be given, if any."""
        if isinstance(step_count, Tensor):
            self._from_count.append(step_count)

    def used_step_count(self, loss: Tensor) -> bool:
        """Whether ``loss`` depends on ``num_items_in_batch``."""
        return self._count_read or _any_among([loss], self._from_count)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        operands = _flat([*args, *kwargs.values()])
        if _any_among(operands, self._from_count):
            if name in _CONVERSIONS:
                self._count_read = True
            elif isinstance(result, Tensor):
                self._from_count.append(result)
        if isinstance(result, Tensor) and operands:
            self._record(name, operands, kwargs, result)
        return result

    def _record(self, name: str, operands: list[Any], options: Any, result: Tensor) -> None:
        terms = operands[0].numel() if isinstance(operands[0], Tensor) else 1
        if name in _CROSS_ENTROPIES and operands[1].is_floating_point():
            terms //= operands[0].shape[1]  # the targets are probabilities of the classes
        elif name in _CROSS_ENTROPIES:
            terms = self.targets = operands[1].ne(options.get("ignore_index", IGNORED)).sum()
        elif name in _IN_PLACE_PRODUCTS and not result.ndim and type(operands[1]) is int:
            self.last_factor = operands[1]

        small = [each if _is_scalar(each) or _is_vector(each) else None for each in operands]
        if _is_scalar(result) or (name == "stack" and _is_vector(result)):
            self.calls.append(_Call(name, small, result, options.get("reduction"), terms))
        elif name in _DIVISIONS and _is_scalar(operands[1]):
            self.calls.append(_Call(name, small[1:2], None, None, terms))
        elif name in _PRODUCTS:
            factors = [each for each in operands if isinstance(each, Tensor) and not each.ndim]
            self.calls.append(_Call(name, factors, None, None, terms))


class LossReading:
    """The units that a watched loss may be a mean over, given its batch's items and labels."""

    def __init__(self, watch: LossWatch, items: int, labels: Any) -> None:
        self._watch = watch
        self._items = items
        self._counts: dict[Unit, int] = {"items": items}
        is_tensor = isinstance(labels, Tensor)
        self._has_tokens = is_tensor and labels.ndim > 1 and not labels.is_floating_point()
        if is_tensor:
            self._counts["labels"] = int(count("labels", items, labels))
        if self._has_tokens:
            self._counts["next labels"] = int(count("next labels", items, labels))

        self._units: dict[int, set[Unit]] = {}  # by the id of each scalar that holds a reduction
        self._divided_before_sum = False
        for call in watch.calls:
            if call.result is None:
                self._divided_before_sum |= any(map(self._is_a_count, call.operands))
            elif (units := self._units_after(call)) is not None:
                self._units[id(call.result)] = units

    def units(self, loss: Tensor, trainer: Any, told: str | None) -> list[Unit]:
        """The likeliest unit first; empty if none fits. ``told`` is ``loss_mean_over``."""
        generates = getattr(trainer.model, "can_generate", bool)()
        by_label = self._label_units(generates and not trainer.model.config.is_encoder_decoder)
        if told == "labels" or self._watch.used_step_count(loss):
            return by_label[:1]
        if told == "items":
            return ["items"]

        # Without any reduction in sight, a loss can only be taken for the usual mean.
        found = self._units.get(id(loss), set() if self._has_tokens else {"items"})
        order: list[Unit] = [*by_label, "items"] if self._has_tokens else ["items", "labels"]
        order.append("sum")
        fitting = [unit for unit in order if unit in found]
        if not is_library_loss(trainer):
            return fitting

        # Fused kernels hide their division, and some models add up several kinds of mean.
        is_ctc = any(call.name == "ctc_loss" for call in self._watch.calls)
        if self._has_tokens and generates and not is_ctc:
            return by_label[:1]
        by_token = self._has_tokens and self._watch.targets is not None and not is_ctc
        return fitting[:1] or (by_label[:1] if by_token else ["items"])

    def _label_units(self, causal: bool) -> list[Unit]:
        """Both ways to count labels, first the one that fits the model and its cross entropy."""
        units: list[Unit] = ["next labels", "labels"] if causal else ["labels", "next labels"]
        fitting = self._counted_as(self._watch.targets)
        return sorted(units, key=lambda unit: unit not in fitting)

    def _units_after(self, call: _Call) -> set[Unit] | None:
        """The units of a call's result; ``None`` if no reduction has led to it."""
        reduced = [each for each in call.operands if id(each) in self._units]
        if call.name in _DIVISIONS and reduced:
            return self._divided(*call.operands[:2])
        if call.name in _PRODUCTS and reduced:
            first, second = call.operands[:2]
            return self._multiplied(reduced[0], second if reduced[0] is first else first)
        if reduced:
            if call.name == "mean" and reduced[0].ndim and call.terms == self._items:
                return {"items"}  # of the items' own losses, each computed alone
            return set.intersection(*(self._units[id(each)] for each in reduced))

        is_loss = call.name.endswith(_LOSS_ENDINGS)  # ``torch.compile`` hides default arguments
        reduction = call.reduction or ("mean" if is_loss else call.name)
        if reduction in ("sum", "nansum"):
            return set() if self._divided_before_sum else {"sum"}
        if reduction == "batchmean" or (reduction == "mean" and call.name == "ctc_loss"):
            return {"items"}
        if reduction not in ("mean", "nanmean"):
            return None
        units = self._counted_as(call.terms)
        if call.terms % self._items == 0:  # each item has the same number of values
            units.add("items")
        return units

    def _divided(self, value: Any, divisor: Any) -> set[Unit]:
        units = self._units.get(id(value), {"sum"})
        found = set() if id(divisor) in self._units else units - {"sum"}
        if "sum" in units:
            found |= self._counted_as(divisor)
            if isinstance(divisor, int | float) and divisor <= self._items:
                found.add("sum")  # no count is below the items', so this may be a constant
        return found

    def _multiplied(self, value: Tensor, factor: Any) -> set[Unit]:
        units = self._units[id(value)]
        if factor is None or id(factor) in self._units:
            return set()
        if "sum" in units and factor:
            return self._divided(value, 1 / factor)
        undoes_the_mean = factor != self._watch.last_factor and self._is_a_count(factor)
        return set() if undoes_the_mean else units

    def _is_a_count(self, number: Any) -> bool:
        if id(number) in self._units:
            return True
        return not isinstance(number, float) and number > 1 and bool(self._counted_as(number))

    def _counted_as(self, number: Any) -> set[Unit]:
        """The units of which the batch holds ``number``. A count of 0 is often clamped to 1."""
        if number is None:
            return set()
        number = max(number.item() if isinstance(number, Tensor) else number, 1)
        return {unit for unit, n in self._counts.items() if abs(max(n, 1) - number) < _EPSILON}


def is_library_loss(trainer: Any) -> bool:
    """Whether Transformers or TRL computes the whole loss, with no code of the user's."""
    methods = type(trainer).compute_loss, type(bare_model(trainer)).forward
    packages = {method.__module__.partition(".")[0] for method in methods}
    return packages <= {"transformers", "trl", "peft"} and trainer.compute_loss_func is None


def _is_scalar(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1
    return isinstance(value, int | float)


def _is_vector(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 1


def _flat(values: list[Any]) -> list[Any]:
    return [each for one in values for each in (one if type(one) in (list, tuple) else [one])]


def _any_among(values: list[Any], tensors: list[Tensor]) -> bool:
    for value in values:
        for tensor in tensors:
            if value is tensor:
                return True
    return False
