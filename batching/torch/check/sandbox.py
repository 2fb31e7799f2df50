"""Calling a model without its randomness, and leaving it as it was."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode

from ...collate.by_length.callables import modules_behind
from ..private import is_batch_norm, own_buffers
from .parts import leaves

_LARGEST_TABLE = 1 << 20  # a larger buffer of whole numbers holds quantised weights
# Their mode decides only on dropout, which happens within their kernels.
_WITH_INNER_DROPOUT = (nn.RNNBase, nn.MultiheadAttention)


class Sandbox:
    """Calls ``forward`` on collated batches, each time from the same buffers and random state.

    Args:
        forward: A model or a function.
        model: The one that a function calls. Otherwise its modules are found as they are called.

    Attributes:
        modules: All that are known to take part.
    """

    def __init__(self, forward: Callable[..., Any], model: nn.Module | None = None) -> None:
        self._forward = forward
        self._without_dropout = False
        self._is_evaluated: Callable[[nn.Module], bool] = lambda module: False
        self._knows_all = model is not None or isinstance(forward, nn.Module)
        roots = modules_behind(forward, nn.Module) if model is None else [model]
        self.modules = {each for root in roots for each in root.modules()}

    def calibrate(self, new_batch: Callable[[], Any]) -> set[torch.dtype]:
        """Turn the model's randomness off, and give the floating-point types that it computes in.

        Layers keep their mode wherever possible, since that may decide whether they read the other
        items, as in batch normalisation.
        """
        with _RecordTypes() as recorded:
            self(new_batch())
        with seeded(0):
            untouched = _random_state()
        if self._outcome(new_batch())[0] != untouched:
            self._without_dropout = True
            self._is_evaluated = lambda module: isinstance(module, _WITH_INNER_DROPOUT)
            if self._outcome(new_batch())[0] != untouched:
                self._evaluate_random_layers(new_batch)
        return recorded.dtypes

    def _evaluate_random_layers(self, new_batch: Callable[[], Any]) -> None:
        """Evaluate all kinds of layers, then let each train again that adds no randomness."""
        kinds = {type(each) for each in self.modules if each.training and not is_batch_norm(each)}
        self._is_evaluated = lambda module: type(module) in kinds
        quiet_state, _ = self._outcome(new_batch())
        for kind in sorted(kinds, key=repr):
            if issubclass(kind, _WITH_INNER_DROPOUT):
                continue
            kinds.remove(kind)
            state, values = self._outcome(new_batch())
            if state != quiet_state or values != self._outcome(new_batch(), seed=1)[1]:
                kinds.add(kind)

    def _outcome(self, batch: Any, seed: int = 0) -> tuple[list[Any], list[bytes]]:
        """The random state after a call, and the bytes of its tensors."""
        with self.isolated(seed), torch.no_grad():
            output = self.call(batch)
            state = _random_state()
        tensors = [leaf for _, leaf in leaves(output) if isinstance(leaf, Tensor)]
        return state, [each.detach().double().numpy().tobytes() for each in tensors]

    @contextmanager
    def in_own_mode(self) -> Iterator[None]:
        """Leave every layer's mode alone. Calls on batches of one shape still draw alike."""
        is_evaluated, self._is_evaluated = self._is_evaluated, lambda module: False
        try:
            yield
        finally:
            self._is_evaluated = is_evaluated

    def __call__(self, batch: Any, seed: int = 0) -> Any:
        """What ``forward`` returns, without gradients."""
        with self.isolated(seed), torch.no_grad():
            return self.call(batch)

    @contextmanager
    def isolated(self, seed: int = 0) -> Iterator[None]:
        """Undo what the calls within do to the modules' modes and buffers, and to random states."""
        with ExitStack() as undo, seeded(seed):
            for module in self.modules:
                self._borrow(module, undo)
            if not self._knows_all:  # a function may call any module
                undo.enter_context(register_module_forward_pre_hook(partial(self._meet, undo)))
            if self._without_dropout:
                undo.enter_context(_NoDropout())
            yield

    def call(self, batch: Any) -> Any:
        """Call ``forward`` as it is: with a dict as keywords, and with a tuple as arguments."""
        if isinstance(batch, Mapping):
            return self._forward(**batch)
        if isinstance(batch, tuple | list):
            return self._forward(*batch)
        return self._forward(batch)

    def _meet(self, undo: ExitStack, called: nn.Module, _: Any) -> None:
        if called not in self.modules:
            for module in set(called.modules()) - self.modules:
                self.modules.add(module)
                self._borrow(module, undo)

    def _borrow(self, module: nn.Module, undo: ExitStack) -> None:
        """Give the module copies of its buffers, and set its mode, until the call is over."""
        undo.callback(setattr, module, "training", module.training)
        if self._is_evaluated(module):
            module.training = False
        for name, buffer in own_buffers(module).items():
            if not isinstance(buffer, nn.UninitializedBuffer):
                undo.callback(setattr, module, name, buffer)
                setattr(module, name, _copy_of(buffer))


def _copy_of(buffer: Tensor | None) -> Tensor | None:
    if buffer is None or (not buffer.is_floating_point() and buffer.numel() > _LARGEST_TABLE):
        return buffer
    return buffer.clone()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators of Python, NumPy and PyTorch, and put them back afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    with torch.random.fork_rng(_gpus_in_use()):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        for gpu in _gpus_in_use():
            torch.cuda.default_generators[gpu].manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _gpus_in_use() -> list[int]:
    return [torch.cuda.current_device()] if torch.cuda.is_initialized() else []


def _random_state() -> list[Any]:
    states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _gpus_in_use())]
    numpy_state = pickle.dumps(np.random.get_state())
    return [random.getstate(), numpy_state, *(each.numpy().tobytes() for each in states)]


class _RecordTypes(TorchFunctionMode):
    """Notes the type of every result, as under autocast the output's may not be the coarsest."""

    def __init__(self) -> None:
        super().__init__()
        self.dtypes: set[torch.dtype] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, Tensor) and first.is_floating_point():
            self.dtypes.add(first.dtype)
            # A fused layer, such as a GRU, may round inside and still return float32.
            device = first.device.type
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                self.dtypes.add(torch.get_autocast_dtype(device))
        return result


class _NoDropout(TorchFunctionMode):
    """Turns off the functional dropout that does not follow a module's mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "dropout" in getattr(func, "__name__", ""):
            return args[0] if args else kwargs["input"]
        if "dropout_p" in kwargs:
            kwargs = {**kwargs, "dropout_p": 0.0}
        return func(*args, **kwargs)
