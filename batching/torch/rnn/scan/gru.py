"""A GRU's loops over time. PyTorch calls its gates r, z and n.

A frame's four parts are the state's share of n, then r, z, and the input's share of n. So the
product with the state goes to the first three, and the product with the input to the last three.
"""

from __future__ import annotations

import torch
from torch import Tensor

from ....collate.packed_order import PackedOrder
from ..kernel import State, Weights
from .steps import TANH_SCALE, backwards, onwards


def in_parts(gates: Tensor) -> Tensor:
    """The recurrent weights or biases in the order of the parts."""
    return gates.roll(gates.shape[1] // 3, 1)


def in_gates(parts: Tensor) -> Tensor:
    """The reverse of `in_parts`."""
    return parts.roll(-parts.shape[1] // 3, 1)


def scaled(weights: Weights) -> Weights:
    """The weights as `forward` takes them: those of n times `TANH_SCALE`.

    The recurrent bias is that of n alone, as those of r and z have joined the input's.
    """
    units = weights.weight_hh.shape[2]
    weight_ih, weight_hh = weights.weight_ih.clone(), in_parts(weights.weight_hh)
    weight_ih[:, 2 * units :].mul_(TANH_SCALE)
    weight_hh[:, :units].mul_(TANH_SCALE)
    if weights.bias_ih is None:
        return Weights(weight_ih, weight_hh, None, weight_hh.new_zeros(()), None)
    bias_ih = weights.bias_ih + weights.bias_hh
    bias_ih[:, 2 * units :] = weights.bias_ih[:, 2 * units :] * TANH_SCALE
    bias_hh = weights.bias_hh[:, None, 2 * units :] * TANH_SCALE
    return Weights(weight_ih, weight_hh, bias_ih, bias_hh, None)


def forward(
    order: PackedOrder, parts: Tensor, state: State, weights: Weights
) -> tuple[State, list[Tensor]]:
    """The state after each frame, and what `backward` needs beside it.

    ``parts`` holds the products with the input. The last three are overwritten by r, z and n.
    """
    (hidden,) = state
    directions, items, units = hidden.shape
    recurrent = weights.weight_hh.mT
    parts[:, :, :units] = weights.bias_hh
    outputs = parts.new_empty(directions, order.frames, units)
    one = parts.new_ones(())

    arrays = parts[:, :, : 3 * units], parts[:, :, units : 3 * units], *parts.chunk(4, 2), outputs
    for size, from_state, gates, share, reset, update, candidate, output in onwards(order, *arrays):
        if size < items:
            hidden, items = hidden[:, :size], size
        from_state.add_(torch.bmm(hidden, recurrent))
        gates.sigmoid_()
        candidate.addcmul_(reset, share).sigmoid_()
        torch.sub(one, candidate, alpha=2, out=candidate)
        hidden = torch.lerp(candidate, hidden, update, out=output)
    return (outputs,), [parts]


def backward(
    order: PackedOrder,
    states: State,
    saved: list[Tensor],
    weights: Weights,
    d_outputs: Tensor,
    d_state: State,
) -> Tensor:
    """The gradient of the parts.

    In place, ``d_state`` goes from the final state's gradient to the initial state's, and
    ``d_outputs`` gains what comes from later frames.
    """
    (parts,) = saved
    units = d_outputs.shape[2]
    d_parts = _slopes(parts, states[0])
    updates = parts.chunk(4, 2)[2]

    items = 0
    by_part = d_parts.unflatten(2, (4, units))
    arrays = by_part, d_parts[:, :, : 3 * units], updates, d_outputs, d_outputs[:, :, None]
    for size, d_all, d_from_state, update, d_output, d_for_parts in backwards(order, *arrays):
        if size > items:  # these are the last frames of some items
            d_hidden, items = d_state[0][:, :size], size
        d_output.add_(d_hidden)
        d_all.mul_(d_for_parts)
        torch.addcmul(torch.bmm(d_from_state, weights.weight_hh), d_output, update, out=d_hidden)
    return d_parts


def _slopes(parts: Tensor, outputs: Tensor) -> Tensor:
    """The derivative of each frame's output h by its four parts."""
    shares, resets, updates, candidates = parts.chunk(4, 2)
    slopes = torch.empty_like(parts)
    by_share, by_reset, by_update, by_candidate = slopes.chunk(4, 2)

    opened = torch.rsub(updates, 1)
    torch.sub(outputs, candidates, out=by_update).mul_(opened)  # (h - n) (1 - z)
    torch.mul(opened, candidates, out=by_candidate)
    torch.addcmul(opened, by_candidate, candidates, value=-1, out=by_candidate)  # (1 - z) (1 - n²)
    torch.mul(by_candidate, resets, out=by_share)
    torch.addcmul(by_share, by_share, resets, value=-1, out=by_reset)
    by_reset.mul_(shares).div_(TANH_SCALE)
    return slopes
