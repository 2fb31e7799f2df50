"""The calls of a model that `check_model` compares."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from ...collate.by_length.groups import Group, cheapest_groups
from ...collate.by_length.run import grouped_by
from ...core.arrays import Indices
from .batches import Batches
from .comparison import Comparison, tolerance_for
from .influence import influence
from .parts import Call, Part, Parts, leaves
from .sandbox import Sandbox

PARITIES = (0, 1)


class Trials:
    """Calls a model in every way that should give an item the same output.

    Each list has the items' parts of an output, in the order in which the items were given.

    Attributes:
        together: In the batch.
        again: The same under another seed.
        beside_others: In the same place and shape, with every second item changed.
        altered: With the item's own values changed.
        alone: By itself, and without any padding where the model takes that.
        by_length: In the batch, where ``run_by_length`` makes groups. It makes one call elsewhere.
        in_own_mode: ``together`` and ``beside_others`` with the model's randomness left on.
        unseen: What could not be compared, as sentences.
    """

    def __init__(self, model: Sandbox, batches: Batches) -> None:
        self._model = model
        self._batches = batches
        self.uses_groups = False
        self.bare: set[int] = set()  # the items that were tried without any padding
        self._singles: list[Call] = []
        with grouped_by(self._one_group):
            dtypes = model.calibrate(lambda: batches.together().value)
            calls = self._beside_others()
            calls.append(self._output(batches.together(), seed=1))
            with model.in_own_mode():
                calls += self._beside_others()
            self._alone = [self._by_itself(number) for number in batches]
        with grouped_by(_many_groups):
            calls.append(self._output(batches.together()))

        parts = Parts([*calls, *self._alone], "output")
        self.unseen = parts.unseen
        self.alone = [each[0] for each in parts.of_calls[len(calls) :]]
        ordered = [self._in_order(each) for each in parts.of_calls[: len(calls)]]
        self.together, even, odd, self.again, own, own_even, own_odd, self.by_length = ordered
        self.beside_others = _alternating(even, odd)
        self.altered = _alternating(odd, even)
        self.in_own_mode = own, _alternating(own_even, own_odd)

        dtypes |= {leaf.dtype for _, leaf in leaves(calls[0].value) if _is_float(leaf)}
        self.tolerance = tolerance_for(dtypes)
        self.comparison = Comparison(
            self.alone, self.together, self.altered, batches.sides, self.tolerance
        )

    @property
    def vary_the_padding(self) -> bool:
        """Whether any item had other padding alone than in the batch."""
        return self._batches.vary_the_padding(self._singles)

    def influence_of_mates(self) -> float | None:
        """That of the odd items on the even ones or the reverse; ``None`` without gradients."""
        shares = []
        for parity in PARITIES:
            together, changed = self._batches.together(), self._batches.keeping(parity)
            watched = partial(self._kept_parts, together, parity)
            try:
                with grouped_by(self._one_group):
                    shares.append(influence(self._model, together.value, changed.value, watched))
            except RuntimeError:  # it converts its input to NumPy, or a layer has no backward pass
                return None
        return max((share for share in shares if share is not None), default=None)

    def _kept_parts(self, together: Call, parity: int, output: Any) -> Iterator[Tensor]:
        calls = [together._replace(value=output), *self._alone]
        parts = self._in_order(Parts(calls, "output").of_calls[0])
        for item in range(parity, len(parts), 2):
            for name, value in parts[item].items():
                if _is_float(value):
                    yield self.comparison.own(value, item, name, self._side_of(item, name))

    def _side_of(self, item: int, name: str) -> str:
        """The collator may pad prompts on the left and labels on the right."""

        def distance(side: str) -> float:
            alone: Any = self.alone[item].get(name)
            found = self.comparison.own(self.together[item].get(name), item, name, side)
            comparable = _is_float(alone) and _is_float(found) and alone.shape == found.shape
            return float((found - alone).abs().sum()) if comparable else 0.0

        return min(self._batches.sides, key=distance)

    def _beside_others(self) -> list[Call]:
        batches = self._batches.together(), *map(self._batches.keeping, PARITIES)
        return [self._output(batch) for batch in batches]

    def _by_itself(self, number: int) -> Call:
        bare = self._batches.bare(number)
        if bare is not None:
            with suppress(Exception):  # the model may need the collator's widths, as Whisper does
                output = self._output(bare)
                self.bare.add(number)
                self._singles.append(bare)
                return output
        self._singles.append(self._batches.alone(number))
        return self._output(self._batches.alone(number))

    def _output(self, batch: Call, seed: int = 0) -> Call:
        return batch._replace(value=self._model(batch.value, seed))

    def _in_order(self, parts: list[Part]) -> list[Part]:
        return [parts[place] for place in self._batches.places]

    def _one_group(self, lengths: Indices, call_cost: float) -> list[Group]:
        self.uses_groups = True
        return [Group(np.arange(len(lengths)), int(lengths.max()))]


def _many_groups(lengths: Indices, call_cost: float) -> list[Group]:
    """The few short items of a check would otherwise be one call, which would show nothing."""
    return cheapest_groups(lengths, call_cost=0)


def _alternating(even: list[Part], odd: list[Part]) -> list[Part]:
    return [(even, odd)[number % 2][number] for number in range(len(even))]


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()
