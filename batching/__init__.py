"""Decides which variable-length sequences share a mini-batch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__ as __version__
from .migrations.moved_names import register_aliases as _register_aliases

if TYPE_CHECKING:
    from .core.cost import Budget as Budget
    from .core.plan import Plan as Plan
    from .core.random import RandomSource as RandomSource
    from .core.sampler import BatchSampler as BatchSampler
    from .core.steps import Steps as Steps
    from .corpora import Corpus as Corpus
    from .corpora import CorpusError as CorpusError
    from .corpora import read_corpus as read_corpus
    from .evaluation import OrderedResults as OrderedResults
    from .meter import Measurement as Measurement
    from .meter import PaddingMeter as PaddingMeter
    from .meter import measure as measure
    from .pieces.apart import Apart as Apart
    from .pieces.groups import Groups as Groups
    from .pieces.keep import Keep as Keep
    from .pieces.local import Local as Local
    from .pieces.mix import Mix as Mix
    from .pieces.sort_first import SortFirst as SortFirst
    from .pieces.subepochs import SubEpochs as SubEpochs
    from .report import compare as compare
    from .strategies.alternated import AlternatedBatchSampler as AlternatedBatchSampler
    from .strategies.auto import AutoBatchSampler as AutoBatchSampler
    from .strategies.bucket import BucketBatchSampler as BucketBatchSampler
    from .strategies.custom import CustomBatchSampler as CustomBatchSampler
    from .strategies.packed import PackedBatchSampler as PackedBatchSampler
    from .strategies.random import RandomBatchSampler as RandomBatchSampler
    from .strategies.registry import create as create
    from .strategies.registry import register as register
    from .strategies.sorted import SortedBatchSampler as SortedBatchSampler
    from .strategies.steps import StepBatchSampler as StepBatchSampler
    from .stream import batch_stream as batch_stream
    from .windows import Windows as Windows

_register_aliases()

# Each name loads on first use, so that a loader's workers do not pay for what they never call.
_HOMES = {
    "AlternatedBatchSampler": "strategies.alternated",
    "Apart": "pieces.apart",
    "AutoBatchSampler": "strategies.auto",
    "BatchSampler": "core.sampler",
    "BucketBatchSampler": "strategies.bucket",
    "Budget": "core.cost",
    "Corpus": "corpora",
    "CorpusError": "corpora",
    "CustomBatchSampler": "strategies.custom",
    "Groups": "pieces.groups",
    "Keep": "pieces.keep",
    "Local": "pieces.local",
    "Measurement": "meter",
    "Mix": "pieces.mix",
    "OrderedResults": "evaluation",
    "PackedBatchSampler": "strategies.packed",
    "PaddingMeter": "meter",
    "Plan": "core.plan",
    "RandomBatchSampler": "strategies.random",
    "RandomSource": "core.random",
    "SortFirst": "pieces.sort_first",
    "SortedBatchSampler": "strategies.sorted",
    "StepBatchSampler": "strategies.steps",
    "Steps": "core.steps",
    "SubEpochs": "pieces.subepochs",
    "Windows": "windows",
    "batch_stream": "stream",
    "compare": "report",
    "create": "strategies.registry",
    "measure": "meter",
    "read_corpus": "corpora",
    "register": "strategies.registry",
}

if not TYPE_CHECKING:  # or type checkers would accept any name
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
