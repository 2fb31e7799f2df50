"""Reading a model's outputs and hidden states, whatever a trainer's loss makes of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from ..torch.check.sandbox import seeded
from ..torch.private import uncompiled
from . import private


def bare_model(trainer: Any) -> Any:
    """The model without DDP or ``torch.compile`` around it."""
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


@contextmanager
def on_outputs(model: Any, hook: Callable[[Any, Any, Any], None]) -> Iterator[None]:
    """Put a forward hook on the model and on its backbone, also within PEFT's wrappers."""
    outer = {model}
    while (model := getattr(model, "base_model", model)) not in outer:
        outer.add(model)
    with ExitStack() as undo:
        for module in outer:
            undo.enter_context(module.register_forward_hook(hook))
            # Compiling the whole model for one call could take minutes. Its parts stay compiled.
            undo.enter_context(uncompiled(module))
        yield


def first_outputs(trainer: Any, run: Callable[[Any], Any]) -> list[Tensor]:
    """The first array from the backbone and from the model, when ``run`` is given the model.

    No gradients are taken, so this works on a sharded model, if every process calls it.
    """
    found: dict[Any, Tensor] = {}

    def keep(module: Any, given: Any, output: Any) -> None:
        for each in tensors_in(output):
            if each.ndim and each.is_floating_point():
                found.setdefault(module, each)

    model = bare_model(trainer)
    with on_outputs(model, keep), seeded(0), torch.no_grad():
        run(trainer.model_wrapped if private.is_sharded(trainer) else model)
    return list(found.values())


def differ(one: Tensor, other: Tensor, tolerance: float) -> bool:
    """Whether two outputs are further apart than this share of the first one's norm."""
    one = one.float().nan_to_num(0, 0, 0)
    other = other.float().nan_to_num(0, 0, 0)
    return bool((one - other).norm() > tolerance * one.norm())


def tensors_in(output: Any) -> Iterator[Tensor]:
    """The tensors at the top level of a module's output."""
    if isinstance(output, Mapping):
        output = list(output.values())
    for each in output if isinstance(output, list | tuple) else [output]:
        if isinstance(each, Tensor):
            yield each
