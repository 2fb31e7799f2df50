"""WebDataset's pipelines."""

from __future__ import annotations

import sys
from typing import Any

from .base import Sharding, Source, is_a, with_inner


class WebDatasetSource(Source):
    """A ``WebDataset`` or ``DataPipeline``, whose stages tell how it splits its shards."""

    @classmethod
    def recognises(cls, items: Any) -> bool:
        """Whether ``items`` is a pipeline."""
        return is_a(items, "webdataset", "DataPipeline")

    def __init__(self, items: Any) -> None:
        super().__init__(items)
        self._stages = list(with_inner(items, "pipeline"))

    def sharding(self) -> Sharding:
        """Where a stock splitter is absent, a stage of the user's may do its job."""
        library = sys.modules["webdataset"]
        if any(is_a(stage, "webdataset", "ResampledShards") for stage in self._stages):
            return Sharding(True, True, advice="leave sharded out")  # each reader draws its own
        by_rank = self._has(library.split_by_node)
        return Sharding(
            by_worker=self._has(library.split_by_worker) or None,
            by_rank=by_rank or (False if self._has(library.single_node_only) else None),
            ranks=library.utils.pytorch_worker_info()[:2] if by_rank else None,
            advice="pass nodesplitter=webdataset.split_by_node, and leave sharded out",
        )

    def set_epoch(self, epoch: int) -> None:
        """Its seeded stages count their own passes, and so start over in each new process."""
        super().set_epoch(epoch)
        for stage in self._stages:
            if is_a(stage, "webdataset", "detshuffle", "ResampledShards"):
                stage.epoch = epoch - 1  # they add one as they start

    def _has(self, function: Any) -> bool:
        return any(stage is function for stage in self._stages)
