"""Whether some of a model's outputs depend on some of its inputs, judged by their gradient.

Comparing outputs needs a tolerance, which hides a leak in bfloat16, and which a mixture of experts
exceeds when other inputs change the shapes of its products. But where no path leads from an input
to an output, the gradient is a sum of products with zero. That is exactly zero in any precision,
under any routing and with any dropout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ...windows import map_fields
from .sandbox import Sandbox

_SCALES = (1.0, 2.0**-10)  # of the backward pass; the second is for when float16 overflows

Watched = Callable[[Any], Iterable[Tensor]]


def influence(model: Sandbox, batch: Any, changed: Any, watched: Watched) -> float | None:
    """The largest gradient at the marked inputs, as a share of the largest at any input.

    It is ``None`` if no input can be followed to the watched outputs.

    Args:
        model: Its parameters get no gradient.
        batch: What to call it with. Tokens are followed from their embeddings on.
        changed: The same batch with other values at the inputs to be marked.
        watched: From what the model returns to the parts of it that are in question.
    """
    for scale in _SCALES:
        probes = _Probes()
        with model.isolated(), torch.enable_grad(), ExitStack() as undo:
            # cuDNN's recurrent layers have no backward pass in evaluation mode.
            undo.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
            probes.install(model.modules, undo)
            outputs = watched(model.call(probes.attach(batch, changed)))
            # Random weights, since a plain sum of normalised outputs is a constant.
            sums = [(each * torch.randn_like(each)).sum() for each in outputs if each.requires_grad]
            if not sums:
                return None
            torch.autograd.backward([scale * each for each in sums])
        marked, anywhere = probes.largest_gradients()
        if math.isfinite(anywhere):
            return marked / anywhere if anywhere else None
    return None


class _Probes:
    """Adds zeros wherever a batch's values enter the model, and reads the gradients there."""

    def __init__(self) -> None:
        self._tokens: list[tuple[Tensor, Tensor]] = []  # each with its marks
        self._zeros: list[tuple[Tensor, Tensor]] = []

    def install(self, modules: Iterable[nn.Module], undo: ExitStack) -> None:
        """Hook the embeddings, and freeze the parameters, until ``undo`` ends."""
        for module in modules:
            if isinstance(module, nn.Embedding):
                undo.enter_context(module.register_forward_hook(self._looked_up))
            for parameter in module.parameters(recurse=False):
                if parameter.requires_grad:
                    undo.callback(parameter.requires_grad_, True)
                    parameter.requires_grad_(False)

    def attach(self, batch: Any, changed: Any) -> Any:
        """The batch to call the model with."""
        if isinstance(batch, list):  # of arguments, as PyTorch's own collator makes them
            batch, changed = tuple(batch), tuple(changed)
        others: list[Any] = []
        map_fields(others.append, changed)
        return map_fields(lambda field: self._attached(field, others.pop(0)), batch)

    def largest_gradients(self) -> tuple[float, float]:
        """At the marked inputs, and at any. An overflow gives infinity."""
        marked = anywhere = 0.0
        for zeros, marks in self._zeros:
            if zeros.grad is not None and zeros.numel():
                sizes = zeros.grad.abs().nan_to_num(math.inf, math.inf)
                marked = max(marked, float(sizes.masked_fill(~marks, 0).max()))
                anywhere = max(anywhere, float(sizes.max()))
        return marked, anywhere

    def _attached(self, field: Any, other: Any) -> Any:
        if not isinstance(field, Tensor) or field.shape != other.shape:
            return field
        if field.is_floating_point():
            return self._probed(field, field != other)
        self._tokens.append((field, field != other))
        return field.clone()  # the model may write to it

    def _looked_up(self, _: nn.Module, given: tuple[Any, ...], output: Tensor) -> Tensor:
        # Other tables, such as of relative positions, are looked up with no field of the batch.
        if not given or not isinstance(given[0], Tensor) or output.shape[:-1] != given[0].shape:
            return output
        for tokens, marks in self._tokens:
            if torch.equal(tokens.flatten().to(output.device), given[0].flatten()):
                return self._probed(output, marks.reshape(*given[0].shape, 1))
        return output

    def _probed(self, values: Tensor, marks: Tensor) -> Tensor:
        zeros = torch.zeros_like(values, requires_grad=True)
        self._zeros.append((zeros, marks.to(values.device)))
        return values + zeros
