"""Batching for PyTorch."""

from .collate import pad_collate

__all__ = ["pad_collate"]
