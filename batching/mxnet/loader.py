"""A Gluon data loader that knows its position."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon.data import DataLoader
from mxnet.gluon.data.dataloader import default_batchify_fn, default_mp_batchify_fn

from ..core.sampler import BatchSampler
from ..loading.base import check_options
from ..loading.fetch import Fetcher, PrefetchSampler
from ..loading.fitting import fitted_collate
from ..loading.hooks import TrainerHooks
from ..loading.pickles import remember_call
from ..loading.planned import PlannedBatches, SamplerLoader
from ..meter.shapes import Measure, with_measure
from .collate import pack_collate, pad_collate


class _OneKeyABatch(PrefetchSampler):
    """Gluon loads key by key. With a whole batch as its one key, the fetcher gets them together."""

    def __iter__(self) -> Iterator[Any]:
        return ([batch] for batch in super().__iter__())


class _MxnetFetcher(Fetcher):
    def _seed(self, seed: int) -> None:
        super()._seed(seed)
        mx.random.seed(seed // 2)  # it takes 31 bits


def _numpy_seed() -> int:
    """A number that follows from ``np.random.seed``, found without drawing one."""
    state: Any = np.random.get_state()
    return zlib.crc32(state[1])


class Loader(SamplerLoader):
    """Gluon's ``DataLoader`` with the sampler's position and padding meter taken care of.

    Args:
        dataset: Anything with ``len()`` and indexing, with one item for each length.
        sampler: With several machines, give it their ``rank`` and ``world_size``.
        counts: Each item's number of tokens or frames, if the loss is a mean over them.
        skip_bad: Leave out up to this many items an epoch whose loading raises, and note them in
            `skipped`. One more stops the run.
        measure: For a collate function whose tensors the meter cannot count: a function from a
            batch to its padded size, in the unit of the lengths.
        options: For the ``DataLoader``. ``batchify_fn`` is by default `pad_collate` or
            `pack_collate`, with the sampler's rounding, fixed shapes or rows.
    """

    @remember_call()
    def __init__(
        self,
        dataset: Any,
        sampler: BatchSampler,
        *,
        counts: Any = None,
        skip_bad: int = 0,
        measure: Measure | None = None,
        **options: Any,
    ) -> None:
        check_options(options)
        batches = PlannedBatches(
            dataset,
            sampler,
            TrainerHooks(),
            counts=counts,
            skip_bad=skip_bad,
            upcoming=_OneKeyABatch,
        )
        if "batchify_fn" not in options:
            options["batchify_fn"] = fitted_collate(pad_collate, pack_collate, dataset, sampler)
        stock = default_mp_batchify_fn if options.get("num_workers") else default_batchify_fn
        collate = with_measure(options["batchify_fn"] or stock, measure)
        fetcher = _MxnetFetcher(dataset, collate, bool(skip_bad))
        options["batchify_fn"] = itemgetter(0)
        batches.fetcher = fetcher
        if options.get("num_workers") and not options.get("thread_pool"):
            batches.upcoming.run_seed = _numpy_seed()
        batches.loaded = DataLoader(fetcher, batch_sampler=batches.upcoming, **options)
        super().__init__(batches)
