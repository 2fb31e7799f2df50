"""A Gluon data loader that knows its position."""

from __future__ import annotations

from typing import Any

from mxnet.gluon.data import DataLoader
from mxnet.gluon.data.dataloader import default_batchify_fn, default_mp_batchify_fn

from .._adapters.feed import Feed, Upcoming, check_options
from .._adapters.fitting import fitted_collate
from .._adapters.sizes import Observed, WithSizes
from ..core.sampler import BatchSampler
from .collate import pack_collate, pad_collate


class Loader(Feed):
    """Gluon's ``DataLoader`` with the sampler's position and padding meter taken care of.

    Args:
        dataset: Anything with ``len()`` and indexing, with one item for each length.
        sampler: With several machines, give it their ``rank`` and ``world_size``.
        counts: Each item's number of tokens or frames, if the loss is a mean over them.
        options: For the ``DataLoader``. ``batchify_fn`` is by default `pad_collate` or
            `pack_collate`, with the sampler's rounding, fixed shapes or rows.
    """

    def __init__(
        self, dataset: Any, sampler: BatchSampler, *, counts: Any = None, **options: Any
    ) -> None:
        check_options(options)
        super().__init__(dataset, sampler, counts=counts)
        if "batchify_fn" not in options:
            options["batchify_fn"] = fitted_collate(pad_collate, pack_collate, dataset, sampler)
        stock = default_mp_batchify_fn if options.get("num_workers") else default_batchify_fn
        options["batchify_fn"] = WithSizes(options["batchify_fn"] or stock)
        self._loaded = DataLoader(dataset, batch_sampler=Upcoming(sampler), **options)

    def _unwrap(self, entry: Any, indices: list[int]) -> tuple[Any, Observed]:
        return entry
