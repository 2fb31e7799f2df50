"""Giving all ranks the same number of steps, though their streams end unevenly."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist

from ..distributed import borrow, cpu_group, gather, running
from .torchdata_private import resumes_after_its_end, use_up_state


class EvenSteps:
    """A loader's batches as ``(batch, weight)``, for the same number of steps on every rank.

    A rank whose stream has ended repeats a batch with weight 0 until all have ended. Every other
    batch has weight 1. Multiply a summed loss by the weight, and divide it by a constant: every
    item then counts once, and all weigh the same.

    Attributes:
        idle: The steps of the latest pass in which this rank had weight 0.
    """

    def __init__(self, loader: Iterable[Any]) -> None:
        self.loader = loader
        self.idle = 0

    def __iter__(self) -> Iterator[tuple[Any, float]]:
        self.idle = 0
        if not running():
            yield from ((batch, 1.0) for batch in self.loader)
            return
        group, rank, world_size = cpu_group(), dist.get_rank(), dist.get_world_size()
        # A rank that had run out when the states were saved must not begin the next epoch alone.
        ended = gather(resumes_after_its_end(self.loader), group)
        sits_out = ended[rank] and not all(ended)
        if sits_out:
            use_up_state(self.loader)
        batches = iter(() if sits_out else self.loader)
        held, first = [None], True
        while True:
            drawn = [] if self.idle else list(islice(batches, 1))
            held = drawn or held
            with torch.inference_mode(False):  # gloo's own thread writes to the tensor
                active = torch.zeros(world_size, dtype=torch.int32)
                active[rank] = len(drawn)
                dist.all_reduce(active, group=group)
            if not (count := int(active.sum())):
                return
            if first and count < world_size:  # an empty stream has no batch of its own to repeat
                lent = borrow(held[0], int(active.argmax()), group)
                held = drawn or [lent]
            first = False
            if not drawn:
                self.idle += 1
            yield held[0], 1.0 if drawn else 0.0
