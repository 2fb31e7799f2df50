"""What we use of PyTorch beyond its documented interface. A test checks each name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import nn
from torch.nn.modules import batchnorm
from torch.nn.modules import module as modules

# Unlike torch.compiler.disable, this decorator does not import the compiler until it is called.
never_compiled = torch._disable_dynamo


def is_compiled(module: nn.Module) -> bool:
    """Whether its ``compile`` method has been called."""
    return module._compiled_call_impl is not None


@contextmanager
def uncompiled(module: nn.Module) -> Iterator[None]:
    """Set aside what its ``compile`` method has done. Its parts stay compiled."""
    compiled, module._compiled_call_impl = module._compiled_call_impl, None
    try:
        yield
    finally:
        module._compiled_call_impl = compiled


def is_batch_norm(module: nn.Module) -> bool:
    """Whether it is any kind of batch normalisation, also a lazy or another library's."""
    return isinstance(module, batchnorm._BatchNorm)


def own_buffers(module: nn.Module) -> dict[str, torch.Tensor | None]:
    """Its buffers by name, with those that are still ``None``, which ``named_buffers`` omits."""
    return dict(module._buffers)


def has_hooks(module: nn.Module) -> bool:
    """Whether it has a forward or backward hook of its own."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def all_modules_have_hooks() -> bool:
    """Whether there is a global forward or backward hook."""
    return bool(
        modules._global_forward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_backward_pre_hooks
        or modules._global_backward_hooks
    )


def any_weight(module: nn.Module) -> Any:
    """A parameter that stands for all, found without evaluating a parametrization."""
    for weight in module._parameters.values():  # ten times as quick as the public way below
        return weight
    return next(module.parameters(), None)


def timeouts_of(group: Any) -> list[timedelta]:
    """How long each of a process group's backends waits."""
    backends = (group._get_backend(device) for device in group._device_types)
    options = (getattr(backend, "options", None) for backend in backends)  # MPI has none
    return [each._timeout for each in options if each is not None]


def averaged_values(node: Any) -> int | None:
    """How many values an autograd node takes the mean of; ``None`` for any other operation."""
    if node.name() == "MeanBackward0":
        return torch.Size(node._saved_self_sym_sizes).numel()
    is_mean = getattr(node, "_saved_reduction", None) == 1  # a loss with reduction="mean"
    return node._saved_target.numel() if is_mean and hasattr(node, "_saved_target") else None
