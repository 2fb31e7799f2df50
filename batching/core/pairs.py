"""The pairs of features that do not work together, why, and what to use instead.

Strategies, pieces and streams say which features they have, by the names in this table. The manual
prints the table: ``python -m batching.core.pairs``.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from .errors import Refusal

STEPS = "StepBatchSampler"
PACKED = "PackedBatchSampler"
BATCHES_FIRST = "any sampler but StepBatchSampler"
FIXED_SHAPES = "fixed_shapes"
UNSTRATIFIED = "stratify=False"
LOCAL = "Local"
GROUPS = "Groups"
NO_GROUPS = "no Groups"
SAME_GROUP = "same_group"
SPREAD = "spread"
UNBALANCED = "balance=False"
ACCUMULATE = "accumulate"
DROP_LAST = "drop_last"
BUDGET = "a budget"
NO_BUDGET = "no budget"
NO_LIMIT = "neither batch_size nor budget"
UNPADDED = "padded=False"
ROUNDING = "pad_to_multiple"
ITEMS_MULTIPLE = "items_multiple"
ITEM_COST = "item_cost"
OVERSIZE = "allow_oversize"
COLUMNS = "several lengths an item"
STREAM = "a stream"
SOME_ITEMS = "drop_last, ranks or pieces in its strategy"
DEFAULT_COLLATE = "a stream's default collate_fn"


class Pair(NamedTuple):
    """A row of the table."""

    first: str
    second: str
    why: str
    instead: str


_WHOLE_EPOCH = "it plans a whole epoch, which needs every length in advance"
_STREAM_STRATEGIES = "choose auto, alternated, sorted, random, or bucket without fixed_shapes"
_PACKING_NEEDS = "packing needs one length an item and a budget, the room in a batch's rows"
_SHAPES_NEED = "fixed_shapes needs one length an item, and a budget that counts padding"
_OWN_BATCHES = "with Local each machine makes its own batches, so a step cannot be drawn as a whole"

# The first row that applies is reported, so the more specific ones come first.
REFUSED = [
    Pair(PACKED, NO_BUDGET, _PACKING_NEEDS, "give a budget"),
    Pair(PACKED, COLUMNS, _PACKING_NEEDS, "give the lengths of the field that is packed"),
    Pair(PACKED, ITEM_COST, "every packed batch has the same shape", "give a plain budget"),
    Pair(PACKED, DROP_LAST, "every packed batch has the same shape already", "leave out drop_last"),
    Pair(
        PACKED,
        ITEMS_MULTIPLE,
        "the rows decide a packed batch's shape, not the items",
        "leave out items_multiple",
    ),
    Pair(
        PACKED,
        OVERSIZE,
        "an item cannot be longer than its row",
        "leave out allow_oversize, and cut long items with Windows or leave them out with Keep",
    ),
    Pair(FIXED_SHAPES, COLUMNS, _SHAPES_NEED, "give the lengths of the field to be padded"),
    Pair(FIXED_SHAPES, UNPADDED, _SHAPES_NEED, "use PackedBatchSampler, whose shape is fixed too"),
    Pair(LOCAL, STEPS, _OWN_BATCHES, "use AutoBatchSampler"),
    Pair(LOCAL, SAME_GROUP, _OWN_BATCHES, "leave out same_group"),
    Pair(SAME_GROUP, NO_GROUPS, "it needs Groups to tell the groups", "add Groups(labels)"),
    Pair(
        STEPS,
        UNBALANCED,
        "it splits each step for the ranks, so there is no order for them to take turns in",
        "leave out balance",
    ),
    Pair(
        STEPS,
        ITEMS_MULTIPLE,
        "a step's size and lengths decide the sizes of its batches",
        "leave out items_multiple",
    ),
    Pair(
        UNSTRATIFIED,
        SPREAD,
        "the steps of a plain shuffle are not spread over the lengths",
        "leave out stratify",
    ),
    Pair(
        BATCHES_FIRST,
        NO_LIMIT,
        "nothing would end a batch",
        "give batch_size (items a batch), budget (items x longest), or both",
    ),
    Pair(
        DROP_LAST,
        BUDGET,
        "drop_last needs batch_size alone, as under a budget no batch is 'last'",
        "leave out drop_last, or use StepBatchSampler, where it fills every step",
    ),
    Pair(STREAM, STEPS, _WHOLE_EPOCH, _STREAM_STRATEGIES),
    Pair(STREAM, PACKED, _WHOLE_EPOCH, _STREAM_STRATEGIES),
    Pair(STREAM, FIXED_SHAPES, _WHOLE_EPOCH, _STREAM_STRATEGIES),
    Pair(
        STREAM,
        ACCUMULATE,
        "a stream's strategy sees one buffer, not the optimiser steps",
        "give accumulate to the Loader",
    ),
    Pair(
        STREAM,
        SOME_ITEMS,
        "a stream's strategy must give every item once",
        "take them out of it, and filter or split the stream itself",
    ),
    Pair(
        DEFAULT_COLLATE,
        ROUNDING,
        "the budget rounds lengths up, and the tensors would not",
        "pass a collate_fn that does, such as partial(pad_collate, pad_to_multiple=...)",
    ),
]


def check_pairs(features: Collection[str]) -> None:
    """Refuse these features if the table has a pair of them."""
    for pair in REFUSED:
        if pair.first in features and pair.second in features:
            raise refusal(pair.first, pair.second)


def refusal(first: str, second: str) -> Refusal:
    """The error for a pair in the table."""
    pair = next(pair for pair in REFUSED if pair[:2] == (first, second))
    return Refusal(f"{first} does not work with {second} ({pair.why})", pair.instead)


def as_markdown() -> str:
    """The table as the manual shows it."""
    lines = ["| This | With | Why not | Instead |", "|---|---|---|---|"]
    lines += [f"| {' | '.join(pair)} |" for pair in REFUSED]
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_markdown())
