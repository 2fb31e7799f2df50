"""Finding how many batches a framework's loader draws before the training loop receives them.

Loaders tell a sampler nothing, so the only evidence is the code that draws the batches. Each of
these loaders draws a fixed number of batches at first, and then one for each batch that it hands
out. It goes on asking after the last batch, so the requests show how far the loop is.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from . import private

_TORCH = ("torch.utils.data.dataloader", "torchdata.stateful_dataloader.stateful_dataloader")
_GLUON = ("mxnet.gluon.data.dataloader",)
_ACCELERATE = ("accelerate.data_loader",)


@dataclass(frozen=True)
class Prefetch:
    """How a loader draws ahead.

    Attributes:
        batches: The number of requests that it makes before the loop has received anything.
        is_exact: Whether each later request stands for one batch that the loop receives.
        iterator: Gives the loader's iterator for as long as that exists, if it is not exact.
        accelerate_loader: Likewise gives Accelerate's loader around it, if there is one.
    """

    batches: int = 0
    is_exact: bool = True
    iterator: Callable[[], Any] | None = None
    accelerate_loader: Callable[[], Any] | None = None

    def is_loading(self) -> bool:
        """Whether the loader is known to hold batches that the loop has not received."""
        iterator = self.iterator and self.iterator()
        if iterator is None:
            return False
        around = self.accelerate_loader and self.accelerate_loader()
        holds_one_back = around is not None and not around.end_of_dataloader
        return holds_one_back or private.is_loading(iterator)


def find_prefetch(caller: FrameType) -> Prefetch:
    """How the code in ``caller``, which asks for a pass's first batch, draws ahead."""
    if frame := _find(caller, _TORCH, "_next_index"):
        iterator = frame.f_locals["self"]
        in_workers = private.batches_ahead(iterator)
        # Accelerate holds one batch back, to tell which is the last.
        around = _find(frame, _ACCELERATE, "__iter__")
        held_back = 1 if around else 0
        # A wrapper in between may drop batches, and stops asking after the last.
        is_direct = frame is caller and not held_back and private.is_in_order(iterator)
        if is_direct or not in_workers:
            return Prefetch(in_workers + held_back)
        loader = weakref.ref(around.f_locals["self"]) if around else None
        return Prefetch(in_workers + held_back, False, weakref.ref(iterator), loader)
    if (frame := _find(caller, _GLUON, "_push_next")) and frame.f_back:
        batches = frame.f_back.f_locals.get("prefetch", 0)
        return Prefetch(batches, frame is caller or not batches)
    return Prefetch()


def batches_per_worker(caller: FrameType) -> int | None:
    """The ``prefetch_factor`` of the ``DataLoader`` that is starting a worker, if there is one.

    The loader is on the stack while it pickles a dataset, and stays there in a forked worker.
    """
    frame = _find(caller, _TORCH, "__init__")
    return private.prefetch_factor(frame.f_locals["self"]) if frame else None


def is_torchdata(caller: FrameType) -> bool:
    """Whether torchdata asks for a state. It takes one at each draw, and keeps the right one."""
    modules = (frame.f_globals.get("__name__", "") for frame in _stack(caller))
    return any(module.startswith("torchdata.") for module in modules)


def _find(caller: FrameType, modules: tuple[str, ...], function: str) -> FrameType | None:
    for frame in _stack(caller):
        if frame.f_code.co_name == function and frame.f_globals.get("__name__") in modules:
            return frame
    return None


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
