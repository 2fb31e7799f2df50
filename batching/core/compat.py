"""Opens samplers of pickle version 1, whose attributes were laid out differently."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from .checks import NotGiven
from .methods import FIRST_METHOD
from .options import DataOptions, HardwareOptions
from .state import Position, Stretch
from .steps import Steps

Record = SimpleNamespace  # stands in for two classes of plain attributes that are gone


def upgrade(fields: dict[str, Any]) -> None:
    """Turn such a sampler's attributes into today's."""
    cost, ranks, steps = vars(fields.pop("_layout")).values()
    if not fields.pop("_ranked"):
        ranks = NotGiven(1)
    if steps.accumulate == 1:
        steps = replace(steps, accumulate=Steps.accumulate)
    fields["_hardware"] = HardwareOptions(cost, ranks, steps)
    fields["_data"] = DataOptions(*vars(fields.pop("_setup")).values())
    fields.pop("_identity", None)

    # An epoch that has begun finishes under the first planning method.
    if fields["_next"].consumed or fields["_next"].earlier:
        fields["_next"] = _position(fields["_next"])
    for each in filter(None, (fields["_pass"], fields["_previous"])):
        each.start = _position(each.start)


def _position(old: Position) -> Position:
    earlier = tuple(
        Stretch(HardwareOptions(*vars(layout).values()), consumed)
        for layout, consumed, *_ in old.earlier
    )
    return Position(old.epoch, old.consumed, earlier, FIRST_METHOD)
