"""Batching for MXNet."""

from .buckets import BucketIter
from .collate import pad_collate
from .loader import Loader

__all__ = ["BucketIter", "Loader", "pad_collate"]
