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
        in_doubt: After `fit`, whether `review` is likely to object.
        sweeps: After `fit`, whether it cuts with `Separation.sweep`.
        spare: Where epochs need different numbers of batches, one more is allowed for this many.
    """

    name: ClassVar[str]
    in_doubt = False
    sweeps = False
    spare: ClassVar[int] = 100

    @property
    def features(self) -> set[str]:
        """Its names in the table of refused pairs."""
        return {pairs.BATCHES_FIRST}

    def cost_for(self, items: Items) -> Cost:
        """What limits and prices this strategy's batches."""
        return items.cost

    def roomier(self) -> list[tuple[str, Strategy]]:
        """Settings to suggest where the ranks cannot come out even: as text, and as strategies."""
        return []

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

    def spreads(self, step_batches: int) -> bool:
        """Whether ``spread`` is on by default. An order that the user chose stays as it is."""
        return self.shuffles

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
    """A strategy and its options as text, such as ``bucket:boundaries=2/4``.

    ``name`` may itself be such a text, to which the options are added.
    """
    text = ",".join(f"{key}={_text(value)}" for key, value in options.items())
    separator = "," if ":" in name else ":"
    return f"{name}{separator}{text}" if text else name


def _text(value: Any) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, list | tuple):
        return str(value)
    text = "/".join(map(_text, value))
    if isinstance(value, list) and len(value) < 2:
        return text + "/"  # so that it is read back as a list
    return text
