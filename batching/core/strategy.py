"""The part of a sampler that differs between strategies."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from .draft import Draft
from .items import Items
from .random import RandomSource

DEFAULT_PADDING = 0.05  # what the strategies' own defaults aim at


@dataclass(frozen=True)
class Strategy:
    """A way to group items. A subclass's fields are the strategy's options."""

    name: ClassVar[str]

    def fit(self, items: Items) -> Strategy:
        """This strategy with what it derives from the data filled in."""
        return self

    def batches(self, items: Items, random: RandomSource) -> Draft:
        """One epoch's batches."""
        raise NotImplementedError

    @property
    def shuffles(self) -> bool:
        """Whether the batches are shuffled afterwards."""
        return bool(getattr(self, "shuffle_batches", False))

    @property
    def sorts_fully(self) -> bool:
        """Whether every epoch has the same sequence of lengths, and so of batch sizes."""
        return False

    def options(self) -> dict[str, Any]:
        """The options that are set."""
        values = ((field, getattr(self, field.name)) for field in fields(self) if field.repr)
        return {field.name: value for field, value in values if value != field.default}

    @property
    def spec(self) -> str:
        """The text that `batching.create` takes."""
        options = ",".join(f"{key}={_text(value)}" for key, value in self.options().items())
        return f"{self.name}:{options}" if options else self.name


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
