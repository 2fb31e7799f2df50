"""Splitting a live run's time into waiting, computing on data and computing on padding."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Generic, TypeVar

import numpy as np

from ..core import internal
from ..core.arrays import Floats, columns
from ..core.checks import as_lengths
from ..core.cost import Cost
from ..core.plan import Plan
from ..core.sampler import BatchSampler
from ..loading.base import BaseLoader
from ..loading.mxnet_private import LOADER_BATCH_SAMPLER
from .devices import wait_for_devices

Batch = TypeVar("Batch")
Clock = Callable[[], float]


@dataclass(frozen=True)
class TimeSplit:
    """The seconds of one pass over a loader.

    Attributes:
        steps: The number of finished steps.
        waiting: Inside the loader, including the start of its workers.
        computing_data: In the loop's body, less ``computing_padding``.
        computing_padding: Each step's time, times the share of its batch that is padding;
            ``None`` where the batches' lengths are unknown.
    """

    steps: int
    waiting: float
    computing_data: float
    computing_padding: float | None

    @property
    def total(self) -> float:
        """The seconds of the whole pass."""
        return sum(self._seconds().values())

    @property
    def shares(self) -> dict[str, float]:
        """Each known part as a fraction of `total`."""
        total = self.total or 1
        return {name: seconds / total for name, seconds in self._seconds().items()}

    def as_dict(self, prefix: str = "") -> dict[str, float]:
        """The seconds that are known, as a flat dict for any logger."""
        return {prefix + name: seconds for name, seconds in self._seconds().items()}

    def _seconds(self) -> dict[str, float]:
        known = {"waiting": self.waiting, "computing_data": self.computing_data}
        if self.computing_padding is not None:
            known["computing_padding"] = self.computing_padding
        return known

    def __str__(self) -> str:
        labels = ["waiting for data", "computing on data", "computing on padding"]
        if self.computing_padding is None:
            labels[1:] = ["computing"]
        parts = [f"{s:.1%} {label}" for s, label in zip(self.shares.values(), labels, strict=True)]
        return f"{self.total:,.2f} s in {self.steps:,} steps: {', '.join(parts)}"


class StallMeter(Generic[Batch]):
    """Iterate this in place of a loader, then read `result`. The batches pass unchanged.

    Args:
        loader: A PyTorch or Gluon ``DataLoader``, or any iterable of batches.
        lengths: A function from a batch to its items' lengths, such as ``lambda batch:
            batch[1]``. Not needed where the loader, or its ``batch_sampler``, is one of ours.
        synchronize: Called after each step, to wait for the device. The default waits for MXNet
            and the current CUDA device.
        clock: Returns seconds.
    """

    def __init__(
        self,
        loader: Iterable[Batch],
        lengths: Callable[[Batch], Any] | None = None,
        *,
        synchronize: Callable[[], object] | None = None,
        clock: Clock = time.perf_counter,
    ) -> None:
        if lengths is not None and not callable(lengths):
            raise TypeError(
                "lengths must be a function from a batch to its items' lengths, such as "
                f"lambda batch: batch[1]; got {type(lengths).__name__}"
            )
        self.loader = loader
        self._lengths = lengths
        self._synchronize = synchronize or wait_for_devices
        self._clock = clock
        self._excluded = 0.0
        self._reset()

    def _reset(self) -> None:
        self._steps, self._waiting, self._computing = 0, 0.0, 0.0
        self._padding: float | None = 0.0

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Batch]:
        self._reset()
        asked = self._now()
        sampler = _sampler_of(self.loader)
        cost = None if sampler is None else internal.cost(sampler)
        planned = chain([] if self._lengths else _planned(self.loader, sampler), repeat(None))
        for batch, share in zip(self.loader, planned, strict=False):
            arrived = self._now()
            self._waiting += arrived - asked
            if self._lengths:  # read now, since the step may change the batch
                lengths = as_lengths(self._lengths(batch))
                share = _padding_of(range(len(lengths)), lengths, cost)
            elif isinstance(self.loader, BaseLoader):
                share = self.loader._latest_padding()
            yield batch
            self._synchronize()
            asked = self._now()
            self._count_step(asked - arrived, share)
        self._waiting += self._now() - asked

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out what the loop does besides training, such as saving a checkpoint."""
        self._synchronize()
        start = self._now()
        try:
            yield
        finally:
            self._excluded += self._now() - start

    def result(self) -> TimeSplit:
        """The times of the running or latest pass, over the steps that the loop has finished."""
        data = self._computing - (self._padding or 0.0)
        return TimeSplit(self._steps, self._waiting, data, self._padding)

    def _now(self) -> float:
        return self._clock() - self._excluded

    def _count_step(self, seconds: float, padding: float | None) -> None:
        self._steps += 1
        self._computing += seconds
        if padding is None or self._padding is None:
            self._padding = None
        else:
            self._padding += seconds * padding


def _sampler_of(loader: Any) -> BatchSampler | None:
    names = "sampler", "batch_sampler", LOADER_BATCH_SAMPLER
    found = (getattr(loader, name, None) for name in names)
    return next((each for each in found if isinstance(each, BatchSampler)), None)


def _planned(loader: Any, sampler: BatchSampler | None) -> list[float]:
    """The padding of each batch that a loader is about to yield, if its sampler can tell."""
    # torchdata moves the sampler to a loaded state only once the pass has begun.
    resuming = getattr(loader, "next_iter_state", None) is not None
    if sampler is None or isinstance(loader, BaseLoader) or resuming:
        return []
    return _paddings(sampler.lengths, sampler.upcoming()) if getattr(loader, "in_order", 1) else []


def _padding_of(batch: Sequence[int], lengths: Floats, cost: Cost | None) -> float:
    plan = Plan(np.array(batch), np.array([0, len(batch)]))
    return _paddings(lengths, plan.in_steps(1, 1, cost))[0]


def _paddings(lengths: Floats, plan: Plan) -> list[float]:
    volumes = plan.cost.total(lengths, plan)
    unused = np.maximum(volumes - plan.reduce(np.add, columns(lengths)[0]), 0)
    return np.divide(unused, volumes, out=np.zeros(len(plan)), where=volumes > 0).tolist()
