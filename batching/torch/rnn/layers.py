"""What kind of layer a caller has given, and whether its weights say all that it does."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from .. import private as torch_private
from . import private

_STOCK_CLASSES = (nn.LSTM, nn.GRU, nn.RNN)


def stock_class(rnn: nn.Module) -> Any:
    """PyTorch's class that the layer is an instance of, or ``None``."""
    for kind in _STOCK_CLASSES:
        if isinstance(rnn, kind):
            return kind
    return None


def layer_within(rnn: Any) -> Any:
    """The module that knows the layer's options: itself, or the one within a wrapper like DDP."""
    if isinstance(rnn, torch.jit.ScriptModule):
        raise TypeError("run_rnn cannot see into a scripted layer: give it the original one")
    advice = ""
    if isinstance(rnn, nn.Module):
        if hasattr(rnn, "input_size") and hasattr(rnn, "batch_first"):
            return rnn
        if hasattr(rnn, "module"):
            return layer_within(rnn.module)
        names = [f".{name}" for name, part in rnn.named_modules() if isinstance(part, nn.RNNBase)]
        if names:
            advice = (
                f". Give the layer within it, {' or '.join(names)}, or call speed_up_rnns on the "
                "whole module"
            )
    raise TypeError(
        "rnn must be a recurrent layer with input_size and batch_first, such as torch.nn.LSTM or "
        f"torch.nn.GRU; got {type(rnn).__module__}.{type(rnn).__qualname__}{advice}"
    )


def unknown_kernel_reason(rnn: nn.Module) -> str | None:
    """Why the layer's weights are not those of the LSTM or GRU that we can run."""
    if not isinstance(rnn, nn.LSTM | nn.GRU):
        return f"{type(rnn).__module__}.{type(rnn).__qualname__} is not torch.nn.LSTM or GRU"
    weight = torch_private.any_weight(rnn)
    if type(weight) not in (nn.Parameter, Tensor) or not weight.is_floating_point():
        return "the layer's weights are not plain floating-point tensors"
    return None


def own_forward_reason(rnn: nn.Module) -> str | None:
    """Why the layer's ``forward`` might not compute what PyTorch's does."""
    is_replaced = "forward" in vars(rnn) and not is_sped_up(rnn)
    if is_replaced or type(rnn).forward is not stock_class(rnn).forward:
        return "the layer has a forward of its own"
    return None


def wrapped_call_reason(rnn: nn.Module) -> str | None:
    """Why calling the layer might do more than its ``forward`` does."""
    if type(rnn).__call__ is not nn.Module.__call__:
        return "the layer has a __call__ of its own"
    if torch_private.is_compiled(rnn):
        return "the layer is compiled"
    if torch_private.has_hooks(rnn):
        return "the layer has a hook"
    if torch_private.all_modules_have_hooks():
        return "there is a hook on all modules"
    return None


def is_sped_up(rnn: nn.Module) -> bool:
    """Whether the layer's ``forward`` is the one that `speed_up_rnns` gave it."""
    function = getattr(vars(rnn).get("forward"), "func", None)
    return getattr(function, "is_sped_up", False)


def is_being_called(rnn: nn.Module) -> bool:
    """Whether we have been reached from the layer's own ``forward``.

    Only the stack tells. A flag that we set would show it from the second level on, and the rest
    of that ``forward`` would by then run twice.
    """
    frame = inspect.currentframe()
    while frame is not None:
        code = frame.f_code
        is_call = code.co_name in ("forward", private.CALL) and code.co_argcount > 0
        if is_call and frame.f_locals.get(code.co_varnames[0]) is rnn:
            return True
        frame = frame.f_back
    return False
