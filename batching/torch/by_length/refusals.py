"""Modules that would not give the whole batch's results if they were called for each group."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn
from torch.overrides import TorchFunctionMode

from ...collate.by_length.callables import modules_behind
from ...collate.by_length.run import batch_norm_refusal
from ..private import is_batch_norm

# By name, since importing some of these takes seconds.
_COMMUNICATING = frozenset(
    {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule", "DeepSpeedEngine"}
)

# Watching a call slows each operation. So for each module, this has the code of the functions that
# were already watched calling it, and its mode at that time.
_watched: WeakKeyDictionary[nn.Module, set[Any]] = WeakKeyDictionary()


def checked(module: Callable[..., Any], per_group_batch_norm: bool) -> Callable[..., Any]:
    """The module, or a stand-in for it that raises if it normalises by a batch's statistics.

    A function may call only some of the layers that it names, or others, and a layer of the user's
    may call ``F.batch_norm`` itself. So the first group's operations are watched where in doubt.
    """
    roots = modules_behind(module, nn.Module)
    training_norms = []
    for root in roots:
        for name, layer in root.named_modules():
            if _communicates(layer):
                raise _would_hang(_described(name, layer))
            if is_batch_norm(layer) and (layer.training or layer.running_mean is None):
                training_norms.append(_described(name, layer))
    if per_group_batch_norm:
        return module
    if isinstance(module, nn.Module):
        if training_norms:
            raise batch_norm_refusal(training_norms[0])
        if not module.training:
            return module
    code = _code_of(module)
    is_known = bool(roots) and all((code, r.training) in _watched.get(r, ()) for r in roots)
    return module if is_known and not training_norms else _WatchFirstCall(module, roots)


def _communicates(layer: nn.Module) -> bool:
    if isinstance(layer, nn.SyncBatchNorm):
        return layer.training
    kind: type = type(layer)
    return _is_wrapper(kind)


@lru_cache(maxsize=1024)  # this runs for every layer in every step
def _is_wrapper(kind: type) -> bool:
    return any(base.__name__ in _COMMUNICATING for base in kind.__mro__)


def _code_of(function: Any) -> Any:
    """What stays the same when a lambda, a method or a partial is made anew in each step."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__code__", type(function))


def _would_hang(layer: str) -> ValueError:
    return ValueError(
        f"{layer} communicates with the other ranks in each call, so ranks with different numbers "
        "of groups would hang. Call run_by_length within the wrapped model, on a part that is "
        "neither sharded nor synchronised"
    )


def _described(name: str, layer: nn.Module) -> str:
    kind = type(layer).__name__
    return f"the layer {name!r} ({kind})" if name else f"the module ({kind})"


class _WatchFirstCall:
    def __init__(self, module: Callable[..., Any], roots: list[nn.Module]) -> None:
        self._module = module
        self._roots = roots
        self._has_passed = False

    def __call__(self, *arguments: Any) -> Any:
        if self._has_passed:
            return self._module(*arguments)
        with _RefuseBatchNorm():
            result = self._module(*arguments)
        self._has_passed = True
        for root in self._roots:
            _watched.setdefault(root, set()).add((_code_of(self._module), root.training))
        return result


class _RefuseBatchNorm(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.batch_norm and kwargs.get("training"):
            raise batch_norm_refusal("one of the module's layers")
        return func(*args, **kwargs)
