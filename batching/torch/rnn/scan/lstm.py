"""An LSTM's loops over time. A frame's four parts are its gates, which PyTorch calls i, f, g, o."""

from __future__ import annotations

import torch
from torch import Tensor

from ....collate.packed_order import PackedOrder
from ..kernel import State, Weights
from .steps import TANH_SCALE, backwards, onwards


def in_parts(gates: Tensor) -> Tensor:
    """The recurrent weights or biases in the order of the parts, which is their own."""
    return gates


def in_gates(parts: Tensor) -> Tensor:
    """The reverse of `in_parts`."""
    return parts


def scaled(weights: Weights) -> Weights:
    """The weights as `forward` takes them: those of g times `TANH_SCALE`, and with one bias."""
    bias = None if weights.bias_ih is None else weights.bias_ih + weights.bias_hh
    weight_ih, weight_hh = weights.weight_ih.clone(), weights.weight_hh.clone()
    for each in weight_ih, weight_hh, bias:
        if each is not None:
            each.chunk(4, 1)[2].mul_(TANH_SCALE)
    return Weights(weight_ih, weight_hh, bias, None, weights.weight_hr)


def forward(
    order: PackedOrder, parts: Tensor, state: State, weights: Weights
) -> tuple[State, list[Tensor]]:
    """The state after each frame, and what `backward` needs beside it.

    ``parts`` holds the products with the input, and is overwritten by the gates' activations.
    """
    recurrent = weights.weight_hh.mT
    # Within the loop the cells are kept times TANH_SCALE, ready for the sigmoid.
    hidden, cell = state[0], state[1] * TANH_SCALE
    cells = parts.new_empty(len(parts), order.frames, cell.shape[2])
    unprojected = torch.empty_like(cells)
    projected = []

    items = order.items
    steps = onwards(order, parts, *parts.chunk(4, 2), cells, unprojected)
    for size, gates, input_gate, forget_gate, candidate, output_gate, new_cell, output in steps:
        if size < items:
            hidden, cell, items = hidden[:, :size], cell[:, :size], size
        gates.add_(torch.bmm(hidden, recurrent)).sigmoid_()
        added = torch.addcmul(input_gate, input_gate, candidate, value=-2)  # i g
        cell = torch.mul(forget_gate, cell, out=new_cell).add_(added, alpha=TANH_SCALE)
        hidden = torch.addcmul(output_gate, output_gate, cell.sigmoid(), value=-2, out=output)
        if weights.weight_hr is not None:
            hidden = torch.bmm(hidden, weights.weight_hr.mT)
            projected.append(hidden)

    outputs = torch.cat(projected, dim=1) if projected else unprojected
    return (outputs, cells.div_(TANH_SCALE)), [parts, unprojected]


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
    gates, unprojected = saved
    d_parts, cell_slopes = _slopes(gates, states[1], unprojected)
    by_gate = d_parts.unflatten(2, (4, -1))
    forget_gates = gates.chunk(4, 2)[1]

    items = 0
    arrays = d_parts, by_gate[:, :, :3], by_gate[:, :, 3], cell_slopes, forget_gates, d_outputs
    for size, d_gates, d_ifg, d_o, cell_slope, forget_gate, d_output in backwards(order, *arrays):
        if size > items:  # these are the last frames of some items
            d_hidden, d_cell, items = d_state[0][:, :size], d_state[1][:, :size], size
            d_cell_for_gates = d_cell[:, :, None]
        d_output.add_(d_hidden)
        if weights.weight_hr is not None:
            d_output = torch.bmm(d_output, weights.weight_hr)
        d_cell.addcmul_(d_output, cell_slope)
        d_o.mul_(d_output)
        d_ifg.mul_(d_cell_for_gates)
        d_cell.mul_(forget_gate)
        d_hidden.copy_(torch.bmm(d_gates, weights.weight_hh))
    return d_parts


def _slopes(gates: Tensor, cells: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives within each frame, which do not depend on the frames after it.

    The first are those of the cell c by the parts of i, f and g, and of the output h by the part
    of o. The second are those of the output by the cell.
    """
    input_gates, forget_gates, candidates, output_gates = gates.chunk(4, 2)
    slopes = torch.empty_like(gates)
    by_input, by_forget, by_candidate, by_output = slopes.chunk(4, 2)

    tanh = torch.rsub(candidates, 1, alpha=2)
    added = input_gates * tanh
    torch.addcmul(added, added, input_gates, value=-1, out=by_input)  # i g (1 - i)
    torch.addcmul(input_gates, added, tanh, value=-1, out=by_candidate)  # i (1 - g²)
    kept = torch.sub(cells, added, out=added)  # f times the cell before
    torch.addcmul(kept, kept, forget_gates, value=-1, out=by_forget)  # that, times 1 - f
    torch.addcmul(outputs, outputs, output_gates, value=-1, out=by_output)  # h (1 - o)

    tanh = torch.mul(cells, TANH_SCALE, out=tanh).sigmoid_().mul_(-2).add_(1)
    return slopes, torch.addcmul(output_gates, outputs, tanh, value=-1, out=tanh)  # o (1 - tanh²)
