"""A released name of `Loader`, which loads streams too."""

from .loader import Loader as StreamLoader

__all__ = ["StreamLoader"]
