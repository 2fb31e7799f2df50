"""Opens the samplers that the first release pickled, which name two classes of this module."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from .checks import NotGiven
from .options import DataOptions, HardwareOptions
from .state import Position, Stretch
from .steps import Steps

Record = SimpleNamespace


def upgrade(fields: dict[str, Any]) -> None:
    """Turn such a sampler's attributes into today's."""

    def position(old: Position) -> Position:
        earlier = (Stretch(HardwareOptions(*vars(h).values()), n) for h, n, *_ in old.earlier)
        return Position(old.epoch, old.consumed, tuple(earlier), 1)

    cost, ranks, steps = vars(fields.pop("_layout")).values()
    ranks = ranks if fields.pop("_ranked") else NotGiven(1)
    steps = replace(steps, accumulate=Steps.accumulate) if steps.accumulate == 1 else steps
    fields["_hardware"] = HardwareOptions(cost, ranks, steps)
    fields["_data"] = DataOptions(*vars(fields.pop("_setup")).values())
    fields.pop("_identity", None)
    if fields["_next"].consumed or fields["_next"].earlier:
        fields["_next"] = position(fields["_next"])
    for each in filter(None, (fields["_pass"], fields["_previous"])):
        each.start = position(each.start)
