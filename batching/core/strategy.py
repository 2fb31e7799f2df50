"""The part of a sampler that differs between strategies."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from . import pairs
from .arrays import Floats
from .batches import Batches
from .cost import Cost
from .items import Items
from .plan import Plan
from .random import RandomSource

DEFAULT_PADDING = 0.05  # what the strategies' own defaults aim at


@dataclass(frozen=True)
class Strategy:
    """A way to group items. A subclass's fields are the strategy's options.

    Attributes:
        method: After `fit`, the oldest planning method that gives the same batches.
        in_doubt: After `fit`, whether `review` is likely to object.
        spare: Where epochs need different numbers of batches, one more is allowed for this many.
    """

    name: ClassVar[str]
    method = 1
    in_doubt = False
    spare: ClassVar[int] = 100

    @property
    def features(self) -> set[str]:
        """Its names in the table of refused pairs."""
        return {pairs.BATCHES_FIRST}

    def cost_for(self, items: Items) -> Cost:
        """What limits and prices this strategy's batches."""
        return items.cost

    def takes_groups(self, items: Items) -> bool:
        """Whether it keeps these items' groups apart itself, instead of running once for each."""
        return False

    def fit(self, items: Items) -> Strategy:
        """This strategy with what it derives from the data filled in."""
        return self

    def batches(self, items: Items, random: RandomSource) -> Batches:
        """One epoch's batches."""
        raise NotImplementedError

    def review(self, items: Items, lengths: Floats, plan: Plan) -> str | None:
        """A warning, if the final ``plan`` of the ``items`` misses what the user asked for."""
        return None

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
        return as_spec(self.name, self.options())

    def to_json(self) -> dict[str, Any]:
        """What a saved state must agree on."""
        return {"strategy": self.spec}


def as_spec(name: str, options: dict[str, Any]) -> str:
    """A strategy and its options as text, such as ``bucket:boundaries=2/4``."""
    text = ",".join(f"{key}={_text(value)}" for key, value in options.items())
    return f"{name}:{text}" if text else name


def _text(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):  # a slash marks a user's list of one as a list
        return "/".join(map(_text, value)) + "/" * (isinstance(value, list) and len(value) < 2)
    return str(value).lower() if isinstance(value, bool) else str(value)
