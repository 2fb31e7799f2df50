"""Batching for PyTorch."""

from ..collate.unpack import unpack
from .by_length import run_by_length
from .check import check_model
from .collate import pack_collate, pad_collate
from .distributed import check_ranks
from .loader import Loader
from .resident import ResidentStore
from .rnn import run_rnn, speed_up_rnns
from .stateful import StatefulLoader
from .stream import BatchedStream, EvenSteps

__all__ = [
    "BatchedStream",
    "EvenSteps",
    "Loader",
    "ResidentStore",
    "StatefulLoader",
    "check_model",
    "check_ranks",
    "pack_collate",
    "pad_collate",
    "run_by_length",
    "run_rnn",
    "speed_up_rnns",
    "unpack",
]
