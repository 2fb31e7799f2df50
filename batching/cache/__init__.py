"""A dataset cache that fills once and never evicts. Needs the ``cache`` extra."""

from .dataset import CachedDataset, CacheUsage

__all__ = ["CacheUsage", "CachedDataset"]
