"""`speed_up_rnns`: gives each LSTM and GRU of a model a ``forward`` that takes our paths.

The ``forward`` is an attribute of the instance. A subclass would be simpler, but quantisation,
``torch.fx`` and many initialisers go by a layer's exact type.
"""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from ...collate.frames import check_features
from .. import private as torch_private
from . import layers, private
from .arguments import as_layer_state, check_indices, check_types, checked_state
from .batches import SequenceBatch
from .costs import Path
from .fast import log, run_path
from .paths import is_tiny, quickest_path

_Model = TypeVar("_Model", bound=nn.Module)
_RECURRENT_NAMES = ("LSTM", "GRU", "RNN")


def speed_up_rnns(model: _Model) -> _Model:
    """Make a model's LSTMs and GRUs quick on a ``PackedSequence``, and return the same model.

    The results and gradients stay the same, and so do the layers' types, parameters and hooks. A
    call with a plain tensor stays the stock call. Copies and pickles of the model are sped up too.
    The logger ``batching.rnn`` warns of each recurrent layer that is left alone, with the reason.

    Args:
        model: Any module, also one from another package, or a layer itself.

    >>> from torch.nn.utils.rnn import pack_sequence
    >>> gru = speed_up_rnns(nn.GRU(2, 3))
    >>> outputs, state = gru(pack_sequence([torch.randn(50, 2), torch.randn(20, 2)]))
    >>> type(gru) is nn.GRU, state.shape
    (True, torch.Size([1, 2, 3]))
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    found = {name: part for name, part in model.named_modules() if _is_recurrent(part)}
    if not found:
        log.warning("speed_up_rnns found no LSTM or GRU in this %s", type(model).__name__)
    for name, layer in found.items():
        reason = _reason_to_leave(layer)
        if reason:
            log.warning("speed_up_rnns left %s alone: %s", name or "the model", reason)
        else:
            _attach(layer)
    return model


def _is_recurrent(module: nn.Module) -> bool:
    """Whether a user would expect us to speed the module up, or to say why not."""
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return True
    if isinstance(module, torch.jit.ScriptModule):
        return getattr(module, "original_name", "").endswith(_RECURRENT_NAMES)
    is_quantised = type(module).__module__.startswith("torch.ao.")
    return is_quantised and type(module).__name__.endswith(_RECURRENT_NAMES)


def _reason_to_leave(layer: nn.Module) -> str | None:
    if isinstance(layer, torch.jit.ScriptModule):
        return "the layer is scripted"
    if isinstance(layer, nn.RNNCellBase):
        return "a cell is called for each time step, and never gets a PackedSequence"
    return layers.unknown_kernel_reason(layer) or layers.own_forward_reason(layer)


# Users' pickles name the three functions below, so they keep their names and this module.
def forward(layer: nn.RNNBase, input: Any, hx: Any = None) -> Any:
    """What the layer's own ``forward`` gives."""
    if isinstance(input, PackedSequence):
        return _forward_packed(layer, input, hx)
    return type(layer).forward(layer, input, hx)


def replica(layer: nn.RNNBase) -> nn.RNNBase:
    """``DataParallel``'s copy of the layer, whose ``forward`` must use the copy's weights."""
    return _attach(getattr(type(layer), private.REPLICATE)(layer))


def scriptable(layer: nn.RNNBase) -> nn.RNNBase:
    """The stock layer with the same parameters, for ``torch.jit.script``."""
    stock = copy.copy(layer)
    for name in _METHODS:
        del vars(stock)[name]
    return stock


forward.is_sped_up = True  # type: ignore[attr-defined]
_METHODS: dict[str, Any] = {
    "forward": forward,
    private.REPLICATE: replica,
    "__prepare_scriptable__": scriptable,
}


def _attach(layer: Any) -> Any:
    # Unlike a bound method, a partial survives pickling.
    vars(layer).update({name: partial(method, layer) for name, method in _METHODS.items()})
    return layer


@torch_private.never_compiled
def _forward_packed(layer: nn.RNNBase, packed: PackedSequence, hx: Any) -> Any:
    stock = partial(type(layer).forward, layer, packed, hx)
    frames = packed.data
    if torch.jit.is_tracing() or torch.compiler.is_compiling() or not frames.is_cpu:
        return stock()
    if is_tiny(packed.batch_sizes.numel(), frames.numel()) or layers.unknown_kernel_reason(layer):
        return stock()
    try:
        batch = SequenceBatch(packed)
        state = checked_state(layer, hx, batch.items)
        path = quickest_path(layer, frames, state, batch.order, return_state=True)
        if path is not Path.KERNEL:
            check_features(frames.shape, 2, layer.input_size)
            check_types(layer, frames, state)
            check_indices(packed, batch.items)
    except (TypeError, ValueError):  # whether it is an error, and which, is for the layer to say
        return stock()
    if path is Path.KERNEL:
        log.debug("run_rnn took the fast path, with %s", path.value)
        return stock()
    outputs, final = run_path(layer, path, batch, state, return_state=True)
    return outputs, as_layer_state(final)
