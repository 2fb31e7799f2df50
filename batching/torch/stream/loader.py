"""A name for the loaders of streams."""

from __future__ import annotations

from typing import Any

from ..loader import Loader
from .dataset import BatchedStream


class _AnyLoaderOfAStream(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        if cls is not StreamLoader:
            return super().__instancecheck__(instance)
        return isinstance(instance, Loader) and isinstance(instance.dataset, BatchedStream)


class StreamLoader(Loader, metaclass=_AnyLoaderOfAStream):
    """The same as ``Loader(stream)``. Every `Loader` of a `BatchedStream` is an instance."""
