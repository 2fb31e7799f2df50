"""The fast path: items end to end in rows, with the stock kernel reset between them by its gates.

One frame of zeros follows each item. The layer gets one more input channel, which is 1 on those
frames and on padding. Its weights shut the gates there, so the state becomes exactly zero, the next
item starts as it would alone, and no gradient crosses.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...collate.frames import Frames
from ...collate.rows import SHUT, Layout
from .kernel import Weights, run_kernel, weights_of
from .moving import pick, spread


def run_in_rows(
    rnn: nn.RNNBase, inputs: Tensor, frames: Frames, layout: Layout, return_state: bool
) -> tuple[Tensor, Any]:
    """The outputs at the places of the ``inputs``, and the final state if that is asked for."""
    in_rows = Frames.time_first(layout, frames.lengths)
    input_places = frames.places()
    row_places = in_rows.places()
    values = spread(pick(inputs, input_places), row_places, in_rows.size)
    values = values.unflatten(0, (layout.width, layout.rows))
    is_gap = np.ones(in_rows.size, np.float32)
    is_gap[row_places] = 0
    gaps = torch.from_numpy(is_gap).to(values.device).view(layout.width, layout.rows, 1)

    is_lstm = isinstance(rnn, nn.LSTM)
    widen = _widen_lstm if is_lstm else _widen_gru
    directions = (False, True) if rnn.bidirectional else (False,)
    hidden_states, cell_states = [], []
    # One layer at a time, as each needs the extra channel.
    for layer, weights in enumerate(weights_of(rnn)):
        if layer and rnn.dropout:
            values = nn.functional.dropout(values, rnn.dropout, rnn.training)
        channels, widened = widen(rnn, weights, gaps.to(values.dtype))
        outputs, _ = run_kernel(rnn, [widened], torch.cat([values, *channels], dim=2))
        if return_state:
            halves = outputs.chunk(len(directions), dim=2)
            for reverse, own, half in zip(directions, weights, halves, strict=True):
                hidden_states.append(_final_output(half, in_rows, reverse))
                if is_lstm:
                    cell_states.append(_final_cell(own, values, half, in_rows, reverse))
        values = outputs

    outputs = spread(pick(values.flatten(0, 1), row_places), input_places, frames.size)
    if not return_state:
        return outputs, None
    if is_lstm:
        return outputs, (torch.stack(hidden_states), torch.stack(cell_states))
    return outputs, torch.stack(hidden_states)


def _widen_lstm(
    rnn: nn.RNNBase, weights: list[Weights], gaps: Tensor
) -> tuple[list[Tensor], list[Weights]]:
    """An LSTM's extra channel, and its weights with a column for that.

    With the input and forget gates shut the cell is zero, and so is the output.
    """
    shut = _shutting_column(rnn, weights[0].weight_ih)
    widened = [own._replace(weight_ih=torch.cat([own.weight_ih, shut], dim=1)) for own in weights]
    return [gaps], widened


def _widen_gru(
    rnn: nn.RNNBase, weights: list[Weights], gaps: Tensor
) -> tuple[list[Tensor], list[Weights]]:
    """A GRU's extra channels, and its weights with a column for each.

    With the reset and update gates shut, the state is the tanh of the input's bias. So that bias
    moves to a second channel, which is 1 on real frames only. Subtracting it in the gaps instead
    would leave a rounding error in the state.
    """
    if not rnn.bias:
        return _widen_lstm(rnn, weights, gaps)
    shut = _shutting_column(rnn, weights[0].weight_ih)
    widened = []
    for own in weights:
        weight_ih = torch.cat([own.weight_ih, shut, own.bias_ih[:, None]], dim=1)
        widened.append(own._replace(weight_ih=weight_ih, bias_ih=torch.zeros_like(own.bias_ih)))
    return [gaps, 1 - gaps], widened


def _shutting_column(rnn: nn.RNNBase, weight_ih: Tensor) -> Tensor:
    """The input weights of a channel that shuts the first two gates."""
    column = weight_ih.new_zeros(weight_ih.shape[0], 1)
    column[: 2 * rnn.hidden_size] = SHUT
    return column


def _final_output(outputs: Tensor, frames: Frames, reverse: bool) -> Tensor:
    """``h_n`` of one layer in one direction: each item's output on the frame that is read last."""
    items, places = frames.ends(reverse)
    return spread(pick(outputs.flatten(0, 1), places), items, len(frames.lengths))


def _final_cell(
    weights: Weights, inputs: Tensor, outputs: Tensor, frames: Frames, reverse: bool
) -> Tensor:
    """``c_n`` of one layer in one direction, which the kernel gives only at the ends of rows.

    A frame's gates follow from its input and the output before it. The final cell is the sum of
    what each frame adds, times the forget gates of the frames that are read after it.
    """
    # Work out the gates again, all frames at once. The output gate is not needed.
    earlier = nn.functional.pad(outputs, (0, 0, 0, 0, 1, 1))
    earlier = earlier[2:] if reverse else earlier[:-2]
    needed = slice(len(weights.weight_ih) * 3 // 4)
    bias = None if weights.bias_ih is None else (weights.bias_ih + weights.bias_hh)[needed]
    gates = nn.functional.linear(
        pick(torch.cat([inputs, earlier], dim=2).flatten(0, 1), frames.places()),
        torch.cat([weights.weight_ih, weights.weight_hh], dim=1)[needed],
        bias,
    )
    gates = gates.to(torch.promote_types(gates.dtype, torch.float32))
    input_gate, forget_gate, candidate = gates.chunk(3, dim=1)
    added = input_gate.sigmoid() * candidate.tanh()

    # Multiply the forget gates from each item's end backwards, in a table of one row an item.
    lengths = frames.lengths
    owners, frames_after = frames.frames_read_after(reverse)
    columns = len(frames.steps) + 1
    cells = owners * columns + frames_after
    table = spread(nn.functional.logsigmoid(forget_gate), cells + 1, len(lengths) * columns)
    sums = table.unflatten(0, (len(lengths), columns)).cumsum(dim=1)
    kept = pick(sums.flatten(0, 1), cells).exp()

    final = added.new_zeros(len(lengths), added.shape[1])
    final.index_add_(0, torch.from_numpy(owners).to(final.device), added * kept)
    return final.to(outputs.dtype)
