"""Decides which variable-length sequences share a mini-batch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core.limits import Budget
from .core.plan import Plan
from .core.random import RandomSource
from .core.sampler import BatchSampler
from .core.shard import Steps
from .strategies.alternated import AlternatedBatchSampler
from .strategies.auto import AutoBatchSampler
from .strategies.bucket import BucketBatchSampler
from .strategies.custom import CustomBatchSampler
from .strategies.random import RandomBatchSampler
from .strategies.registry import create, register
from .strategies.sorted import SortedBatchSampler

if TYPE_CHECKING:
    from .corpora import Corpus, CorpusError, read_corpus
    from .meter import Measurement, PaddingMeter, measure
    from .pieces.groups import Groups
    from .pieces.keep import Keep
    from .pieces.mix import Mix
    from .pieces.subepochs import SubEpochs

__version__ = "0.1.0"
__all__ = [
    "AlternatedBatchSampler",
    "AutoBatchSampler",
    "BatchSampler",
    "BucketBatchSampler",
    "Budget",
    "Corpus",
    "CorpusError",
    "CustomBatchSampler",
    "Groups",
    "Keep",
    "Measurement",
    "Mix",
    "PaddingMeter",
    "Plan",
    "RandomBatchSampler",
    "RandomSource",
    "SortedBatchSampler",
    "Steps",
    "SubEpochs",
    "create",
    "measure",
    "read_corpus",
    "register",
]

# Loaded on first use, so that a loader's workers do not pay for what they never call.
_LAZY = {
    "Corpus": "corpora",
    "CorpusError": "corpora",
    "read_corpus": "corpora",
    "Measurement": "meter",
    "PaddingMeter": "meter",
    "measure": "meter",
    "Groups": "pieces.groups",
    "Keep": "pieces.keep",
    "Mix": "pieces.mix",
    "SubEpochs": "pieces.subepochs",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_LAZY[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
