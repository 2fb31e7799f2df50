"""Modules that would not give the whole batch's results if they were called for each group."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakSet

from torch import nn
from torch.overrides import TorchFunctionMode

from ...collate.by_length.callables import modules_behind
from ...collate.by_length.run import batch_norm_refusal
from ..private import is_batch_norm

# By name, since importing some of these takes seconds.
_COMMUNICATING = frozenset(
    {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}
)

# Watching a call slows each operation, so a module is watched only in its first call in training.
_watched: WeakSet[nn.Module] = WeakSet()


def refuse_communication(module: Callable[..., Any]) -> None:
    """Ranks have different numbers of groups, so a collective in each call would hang."""
    for root in modules_behind(module, nn.Module):
        for name, layer in root.named_modules():
            if _communicates(layer):
                raise ValueError(
                    f"{_described(name, layer)} communicates with the other ranks in each call, so "
                    "ranks with different numbers of groups would hang. Call run_by_length within "
                    "the wrapped model, on a part that is neither sharded nor synchronised"
                )


def without_batch_norm(module: Callable[..., Any]) -> Callable[..., Any]:
    """The module, or a stand-in for it that raises if it normalises by a batch's statistics.

    A function's layers cannot be listed, and a layer of the user's may call ``F.batch_norm``
    itself. So the first group's operations are watched too.
    """
    if not isinstance(module, nn.Module):
        return _WatchFirstCall(module)
    for name, layer in module.named_modules():
        if is_batch_norm(layer) and (layer.training or layer.running_mean is None):
            raise batch_norm_refusal(_described(name, layer))
    if module.training and module not in _watched:
        return _WatchFirstCall(module)
    return module


def _communicates(layer: nn.Module) -> bool:
    if isinstance(layer, nn.SyncBatchNorm):
        return layer.training
    return any(kind.__name__ in _COMMUNICATING for kind in type(layer).__mro__)


def _described(name: str, layer: nn.Module) -> str:
    kind = type(layer).__name__
    return f"the layer {name!r} ({kind})" if name else f"the module ({kind})"


class _WatchFirstCall:
    def __init__(self, module: Callable[..., Any]) -> None:
        self._module = module
        self._has_passed = False

    def __call__(self, *arguments: Any) -> Any:
        if self._has_passed:
            return self._module(*arguments)
        with _RefuseBatchNorm():
            result = self._module(*arguments)
        self._has_passed = True
        if isinstance(self._module, nn.Module):
            _watched.add(self._module)
        return result


class _RefuseBatchNorm(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.batch_norm and kwargs.get("training"):
            raise batch_norm_refusal("one of the module's layers")
        return func(*args, **kwargs)
