"""A Gluon data loader that knows its position."""

from __future__ import annotations

from typing import Any

from mxnet.gluon.data import DataLoader

from .._adapters.feed import Feed, Upcoming, check_options
from ..core.sampler import BatchSampler
from .collate import pad_collate


class Loader(Feed):
    """Gluon's ``DataLoader`` with the sampler's position and padding meter taken care of.

    Args:
        dataset: Anything with ``len()`` and indexing, as long as the sampler's lengths.
        sampler: With several machines, give it their ``rank`` and ``world_size``.
        options: For the ``DataLoader``. ``batchify_fn`` is `pad_collate` unless given.
    """

    def __init__(self, dataset: Any, sampler: BatchSampler, **options: Any) -> None:
        check_options(options)
        super().__init__(dataset, sampler)
        options = {"batchify_fn": pad_collate, **options}
        self._loaded = DataLoader(dataset, batch_sampler=Upcoming(sampler), **options)
