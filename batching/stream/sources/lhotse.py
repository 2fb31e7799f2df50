"""Lhotse's ``CutSet``, above all one that reads Shar."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from .base import Sharding, Source, is_a

_SHAR = "lhotse.shar.readers.lazy", "LazySharIterator"


class LhotseSource(Source):
    """A ``CutSet``, with whatever ``mux``, ``map``, ``filter`` and ``repeat`` have made of it."""

    @classmethod
    def recognises(cls, items: Any) -> bool:
        """Whether ``items`` is a ``CutSet`` or a Shar reader."""
        return is_a(items, "lhotse", "CutSet") or is_a(items, *_SHAR)

    def __init__(self, items: Any) -> None:
        super().__init__(items)
        self._stages = list(_stages(items))
        self.shar_readers = [stage for stage in self._stages if is_a(stage, *_SHAR)]

    def sharding(self) -> Sharding:
        """What ``split_for_dataloading`` says, if every cut comes from Shar."""
        from lhotse.shar.readers.utils import pytorch_worker_info

        advice = "pass split_for_dataloading=True to every CutSet.from_shar, and leave sharded out"
        flags = {
            bool(reader.split_for_dataloading)
            for reader in self.shar_readers
            if not _randomized(reader)
        }
        only_shar = all(_inputs(stage) or is_a(stage, *_SHAR) for stage in self._stages)
        if len(flags) > 1:
            return Sharding(False, False, same_order=False, advice=advice)
        if True in flags:
            return Sharding(True, True, pytorch_worker_info()[:2], advice=advice)
        if any(map(_randomized, self._stages)):
            # Lhotse's way with endless data: every reader takes everything, in its own order.
            return Sharding(same_order=False, advice="pass sharded=True")
        splits = False if only_shar else None
        return Sharding(
            splits, splits, same_order=not any(map(_unseeded, self._stages)), advice=advice
        )

    def set_epoch(self, epoch: int) -> None:
        """Shar counts the passes that each process has finished, on which workers can disagree."""
        super().set_epoch(epoch)
        for reader in self.shar_readers:
            reader.epoch = epoch


def _inputs(stage: Any) -> list[Any]:
    if is_a(stage, "lhotse", "CutSet"):
        return [stage.data]
    fields = getattr(stage, "__dict__", {})
    single = (fields[name] for name in ("iterator", "source") if name in fields)
    return [*fields.get("iterators", ()), *single]


def _stages(stage: Any) -> Iterator[Any]:
    yield stage
    for each in _inputs(stage):
        yield from _stages(each)


def _randomized(stage: Any) -> bool:
    return getattr(stage, "seed", 0) in ("randomized", "trng")


def _unseeded(stage: Any) -> bool:
    """Whether it shuffles with Python's global generator, which differs between workers."""
    if is_a(stage, "lhotse.lazy", "LazyShuffler"):
        return stage.rng in (None, random)
    return bool(getattr(stage, "shuffle_iters", False)) and stage.seed is None
