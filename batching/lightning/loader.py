"""A loader that follows a Lightning ``Trainer``."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .. import torch as plain
from ..core.sampler import BatchSampler
from .sampler import SamplerHooks
from .stream_hooks import StreamHooks


class Loader(plain.Loader):
    """A loader that follows a Lightning ``Trainer``: its ranks, epochs and checkpoints.

    After each training epoch the meter's figures go to the trainer's loggers. The other
    arguments are those of `batching.torch.Loader`.

    Args:
        trainer: The one that will use this loader; in a hook, ``self.trainer``.
    """

    def __init__(
        self, trainer: Any, dataset: Any, sampler: BatchSampler | None = None, **options: Any
    ) -> None:
        streams = isinstance(dataset, plain.BatchedStream)
        self._hooks = StreamHooks(trainer) if streams else SamplerHooks(trainer)
        # DeepSpeedStrategy asks a batch sampler for its size, which DeepSpeed only reports.
        self.batch_sampler = SimpleNamespace(batch_size=1)
        super().__init__(dataset, sampler, **options)
