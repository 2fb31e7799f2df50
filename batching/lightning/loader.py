"""A loader that follows a Lightning ``Trainer``."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .. import torch as plain
from ..core.sampler import BatchSampler
from ..loading.pickles import remember_call
from .sampler import SamplerHooks
from .stream_hooks import StreamHooks


class Loader(plain.Loader):
    """A loader that follows a Lightning ``Trainer``: its ranks, epochs and checkpoints.

    After each training epoch the meter's figures go to the trainer's loggers. The other
    arguments are those of `batching.torch.Loader`.

    Args:
        trainer: The trainer that will use this loader; in a hook, ``self.trainer``.
        loss_reduction: ``"mean"`` to have the training loss multiplied by `weight`, or ``"sum"``
            for a loss that needs no weight. It can be left out if the loss is plainly a mean over
            the items, or if ``training_step`` reads `weight` and so applies it.
    """

    @remember_call()
    def __init__(
        self,
        trainer: Any,
        dataset: Any,
        sampler: BatchSampler | None = None,
        *,
        loss_reduction: str | None = None,
        **options: Any,
    ) -> None:
        hooks = StreamHooks if isinstance(dataset, plain.BatchedStream) else SamplerHooks
        # DeepSpeedStrategy asks a batch sampler for its size, which DeepSpeed only reports.
        self.batch_sampler = SimpleNamespace(batch_size=1)
        super().__init__(dataset, sampler, hooks=hooks(trainer, loss_reduction), **options)
