"""Streams in PyTorch: across workers, epochs, ranks and restarts."""

from .dataset import BatchedStream
from .even import EvenSteps

__all__ = ["BatchedStream", "EvenSteps"]
