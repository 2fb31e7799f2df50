"""Batching for MXNet."""

from .collate import pad_collate

__all__ = ["pad_collate"]
