"""Checks of a call's tensors. The kernels check nothing themselves, and can crash the process."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ...core.arrays import Indices
from .. import private
from .kernel import State, state_shapes


def parts_of(state: Any) -> State:
    """A layer's ``h`` or ``(h, c)`` as a tuple."""
    return (state,) if isinstance(state, Tensor) else tuple(state)


def as_layer_state(parts: State) -> Any:
    """The reverse of `parts_of`."""
    return parts[0] if len(parts) == 1 else tuple(parts)


def checked_state(layer: nn.Module, hx: Any, items: int) -> State | None:
    """The parts of an initial state, if they have the shapes that the layer takes."""
    if hx is None:
        return None
    parts = parts_of(hx) if isinstance(hx, Tensor | tuple | list) else (hx,)
    if not all(isinstance(part, Tensor) for part in parts):
        kinds = " and ".join(type(part).__name__ for part in parts)
        raise TypeError(f"hx must be a tensor, or a pair of tensors for an LSTM; got {kinds}")
    found = [tuple(part.shape) for part in parts]
    if isinstance(layer, nn.RNNBase):
        expected: list[Any] = state_shapes(layer, items)
        if found != expected:
            form = "a pair (h_0, c_0) of shapes" if len(expected) == 2 else "a tensor of shape"
            raise ValueError(
                f"hx must be {form} {_listed(expected)}, which is (layers * directions, items, "
                f"units) whatever the layer's batch_first; got {_listed(found)}"
            )
    elif any(shape[1:2] != (items,) for shape in found):
        raise ValueError(f"hx must have {items} items on its second axis; got {_listed(found)}")
    return parts


def check_types(rnn: nn.Module, inputs: Tensor, state: State | None) -> None:
    """Refuse tensors whose type or device the layer's weights cannot work with."""
    weight = private.any_weight(rnn)
    for name, tensor in [("inputs", inputs), *(("hx", part) for part in state or ())]:
        alike = tensor.dtype == weight.dtype
        if not alike and tensor.is_floating_point() and is_autocast(tensor):
            alike = torch.float64 not in (tensor.dtype, weight.dtype)  # autocast leaves that alone
        if not alike or tensor.device != weight.device:
            raise ValueError(
                f"{name} is {tensor.dtype} on {tensor.device}, but the layer's weights are "
                f"{weight.dtype} on {weight.device}"
            )


def checked_batch_sizes(packed: PackedSequence) -> Indices:
    """A ``PackedSequence``'s number of items at each time step, if those describe its frames."""
    sizes = packed.batch_sizes.tolist()
    falling = bool(sizes) and sizes[-1] > 0 and sizes == sorted(sizes, reverse=True)
    if not falling or sum(sizes) != packed.data.shape[0]:
        raise ValueError(
            f"the PackedSequence has {len(packed.data)} frames, which its batch_sizes do not "
            "describe: make it with pack_padded_sequence or pack_sequence"
        )
    return np.array(sizes)


def check_indices(packed: PackedSequence, items: int) -> None:
    """Refuse a ``PackedSequence`` whose indices would lose or double an item's state."""
    for indices in packed.sorted_indices, packed.unsorted_indices:
        if indices is None:
            continue
        # Reading them on a GPU would wait for it.
        is_wrong = indices.is_cpu and not np.array_equal(np.sort(indices.numpy()), np.arange(items))
        if is_wrong or indices.shape != (items,):
            raise ValueError(f"the PackedSequence's indices are no order of {items} items")


def is_autocast(tensor: Tensor) -> bool:
    """Whether autocast is on for the tensor's device."""
    kind = tensor.device.type
    return torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)


def computing_type(tensor: Tensor) -> torch.dtype:
    """The type in which the stock kernel would multiply."""
    if tensor.dtype != torch.float64 and is_autocast(tensor):
        return torch.get_autocast_dtype(tensor.device.type)
    return tensor.dtype


def _listed(shapes: list[Any]) -> str:
    return " and ".join(map(str, shapes))
