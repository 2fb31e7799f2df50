"""One layer of the scan, in both directions, as a function that autograd can differentiate."""

from __future__ import annotations

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from ....collate.packed_order import PackedOrder
from .. import private
from ..kernel import State, Weights, run_kernel
from . import chunks

_WEIGHTS = len(Weights._fields)


def run_scan(
    layers: list[list[Weights]], frames: Tensor, state: State, order: PackedOrder, dropout: float
) -> tuple[Tensor, State]:
    """The outputs and the final state of some layers, in float32 or float64."""
    # Half precision would round the state at every step, and is slow on most CPUs.
    exact = torch.promote_types(frames.dtype, torch.float32)
    frames = frames.to(exact)
    states = zip(*(part.to(exact).chunk(len(layers)) for part in state), strict=True)
    cut = chunks.chunks_of(order, len(layers[0]))
    finals = []
    with torch.autocast("cpu", enabled=False):
        for number, (weights, initial) in enumerate(zip(layers, states, strict=True)):
            if number and dropout:
                frames = nn.functional.dropout(frames, dropout)
            stacked = [_stacked(each, exact) for each in zip(*weights, strict=True)]
            arguments = frames, *stacked, *initial
            if (
                any(each is not None and each.requires_grad for each in arguments)
                and torch.is_grad_enabled()
            ):
                frames, *final = _Layer.apply(order, cut, *arguments)
            else:
                frames, final, _ = chunks.forward(
                    cut, frames, Weights(*stacked), initial, keep=False
                )
            finals.append(final)
    return frames, tuple(torch.cat(part) for part in zip(*finals, strict=True))


def _stacked(directions: tuple[Any, ...], dtype: torch.dtype) -> Tensor | None:
    return None if directions[0] is None else torch.stack(directions).to(dtype)


class _Layer(torch.autograd.Function):
    """From the frames, the stacked `Weights` and the initial state to outputs and final state."""

    @staticmethod
    def forward(
        ctx: Any, order: PackedOrder, cut: list[chunks.Chunk], frames: Tensor, *others: Any
    ) -> tuple[Tensor, ...]:
        weights, state = Weights(*others[:_WEIGHTS]), others[_WEIGHTS:]
        outputs, final, kept = chunks.forward(cut, frames, weights, state, keep=True)
        ctx.order, ctx.cut = order, cut
        ctx.save_for_backward(frames, *others, *chain.from_iterable(kept))
        return outputs, *final

    @staticmethod
    def backward(ctx: Any, *d_results: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[2:]
        saved = ctx.saved_tensors
        arguments, rest = saved[: len(wanted)], saved[len(wanted) :]
        with torch.autocast("cpu", enabled=False):
            if torch.is_grad_enabled() or any(map(private.is_batched, d_results)):
                return None, None, *_stock_gradients(ctx.order, arguments, wanted, d_results)
            each = len(rest) // len(ctx.cut)
            kept = [rest[start : start + each] for start in range(0, len(rest), each)]
            frames, *weights = arguments[: 1 + _WEIGHTS]
            needs = wanted[0], any(wanted[1 : 1 + _WEIGHTS])
            d_frames, d_weights, d_state = chunks.backward(
                ctx.cut, kept, frames, Weights(*weights), d_results[0], d_results[1:], needs
            )
        return None, None, d_frames, *d_weights, *d_state


def _stock_gradients(
    order: PackedOrder, arguments: Any, wanted: tuple[bool, ...], d_results: tuple[Tensor, ...]
) -> list[Tensor | None]:
    """The gradients through the stock kernel, which has second derivatives and works in vmap."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # With an alias for each argument, one that was made from another is not counted twice.
        aliases: list[Any] = [None if each is None else each.view_as(each) for each in arguments]
        frames, *others = aliases
        layer = [
            Weights._make(None if each is None else each[side] for each in others[:_WEIGHTS])
            for side in range(len(others[0]))
        ]
        outputs, final = run_kernel([layer], frames, tuple(others[_WEIGHTS:]), order)
    sources = [each for each, is_wanted in zip(aliases, wanted, strict=True) if is_wanted]
    found = iter(
        torch.autograd.grad([outputs, *final], sources, d_results, create_graph=create_graph)
    )
    return [next(found) if is_wanted else None for is_wanted in wanted]
