"""`run_by_length` for PyTorch. ``batching/collate/by_length`` has what all frameworks share."""

from .run import run_by_length

__all__ = ["run_by_length"]
