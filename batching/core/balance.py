"""Sharing the batches of each optimiser step among ranks. Each row of an array is one step."""

from __future__ import annotations

import numpy as np

from .arrays import Floats, Indices, blocks


def share_out(prices: Floats, ranks: int) -> tuple[Indices, Floats]:
    """Each step's batches by round and rank, and the price of its slowest rank's together.

    All ranks get as many batches: the dearest first, each to the rank with the least so far.
    The slowest rank then swaps batches with others for as long as that helps.
    """
    (count, width), rounds = prices.shape, prices.shape[1] // ranks
    steps, dearest = np.arange(count), (-prices).argsort(axis=1, kind="stable")
    if ranks == 1 or rounds == 1:
        slowest = prices.cumsum(axis=1)[:, -1] if ranks == 1 else prices.max(axis=1)
        return dearest.reshape(count, rounds, ranks), slowest
    dealt = np.empty((count, rounds, ranks), np.int64)
    loads, held = np.zeros((count, ranks)), np.zeros((count, ranks), np.int64)
    for batch in dearest.T:
        rank = np.where(held < rounds, loads, np.inf).argmin(axis=1)
        dealt[steps, held[steps, rank], rank] = batch
        loads[steps, rank] += prices[steps, batch]
        held[steps, rank] += 1
    for block in blocks(count, 1 + (1 << 18) // (rounds * width)):
        _swap(prices[block], dealt[block], loads[block])
    return dealt, loads.max(axis=1)


def _swap(prices: Floats, dealt: Indices, loads: Floats) -> None:
    steps = np.arange(len(dealt))
    for _ in range(2 * dealt.shape[2]):
        rows, slowest = np.arange(len(steps)), loads[steps].argmax(axis=1)
        held, top = prices[steps[:, None, None], dealt[steps]], loads[steps, slowest]
        # By step, the slowest rank's batch, and the other batch's round and rank.
        moved = held[rows, :, slowest][:, :, None, None] - held[:, None]
        after = np.maximum(top[:, None, None, None] - moved, loads[steps][:, None, None] + moved)
        best = np.unravel_index(after.reshape(len(steps), -1).argmin(axis=1), after.shape[1:])
        helps = after[(rows, *best)] < top * (1 - 1e-9)
        if not helps.any():
            break
        amount = moved[(rows, *best)][helps]
        steps, slowest, mine, theirs, other = (x[helps] for x in (steps, slowest, *best))
        here, there = (steps, mine, slowest), (steps, theirs, other)
        dealt[here], dealt[there] = dealt[there], dealt[here]
        loads[steps, slowest] -= amount
        loads[steps, other] += amount


def take_turns(dealt: Indices) -> Indices:
    """The same steps with their ranks rotated, so that no rank always has the dearest batch."""
    count, _, ranks = dealt.shape
    turns = (np.arange(count)[:, None, None] + np.arange(ranks)) % ranks
    return np.take_along_axis(dealt, turns, axis=2)
