"""What the recurrent layers use of PyTorch beyond its documented interface.

A test checks each name.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

# The method through which every call of a module passes, around its hooks and its forward.
CALL = "_call_impl"
# The method by which DataParallel copies a module for each device.
REPLICATE = "_replicate_for_data_parallel"


def weight_named(module: nn.Module, name: str) -> Tensor:
    """The module's attribute, found in a third of the usual time if it is a parameter."""
    weight = module._parameters.get(name)
    return getattr(module, name) if weight is None else weight


def onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``linear`` through oneDNN, without the conversions of ``to_mkldnn`` and without autograd."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


@cache
def onednn_has_bfloat16() -> bool:
    """Whether oneDNN can compute in bfloat16 on this CPU."""
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def is_transforming() -> bool:
    """Whether a transform of ``torch.func``, or forward-mode differentiation, is under way."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_batched(gradient: Tensor) -> bool:
    """Whether the gradient stands for many, as under ``is_grads_batched`` or ``vmap``."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient) or is_transforming()
