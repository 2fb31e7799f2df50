"""Batching for PyTorch."""

from .._adapters.pack import unpack
from .collate import pack_collate, pad_collate
from .distributed import check_ranks
from .loader import Loader
from .resident import ResidentStore
from .stateful import StatefulLoader
from .stream import BatchedStream, EvenSteps

__all__ = [
    "BatchedStream",
    "EvenSteps",
    "Loader",
    "ResidentStore",
    "StatefulLoader",
    "check_ranks",
    "pack_collate",
    "pad_collate",
    "unpack",
]
