"""The versions of the planning method, and every place where they differ.

A seed's plans never change, because trainers resume from counters alone. A plan that was wrong is
corrected at a *fork*: newer methods take the new branch, and a state that names an older method
finishes its epoch on the old one.

To add a fork, name it here under the newest method that is not released yet, and ask the `Rules`
for it at the place where the branches part.
"""

from __future__ import annotations

from typing import NamedTuple

FIRST_METHOD = 1
METHOD = 3  # the newest
UNNAMED_STREAM_METHOD = 2  # that of a stream's state of version 1, which names none


class Fork(NamedTuple):
    """A correction, and the first method that has it."""

    method: int
    correction: str


FAIR_MIX = Fork(2, "Mix draws every item of a source equally often")
SMALL_GROUPS_WHOLE = Fork(2, "SubEpochs keeps groups whole that are too small to split")
ROUNDING_PADS = Fork(2, "auto counts what pad_to_multiple adds as padding")
MANY_GROUPS_AT_ONCE = Fork(2, "auto calibrates many groups together")
LONGER_CALIBRATION = Fork(2, "auto goes on calibrating where ten attempts stop short")
EXACT_PAIRS = Fork(2, "two unpadded items that meet the limit exactly may share a batch")
REST_DROPS_ITEMS = Fork(2, "under drop_last, a resumed epoch leaves out what would exceed len()")

REST_WITHIN_LEN = Fork(3, "a resumed epoch has no more batches than len()")
SORTED_ACROSS_GROUPS = Fork(3, "sorted steps go from short to long once, not once for each group")
NO_EMPTY_SHAPE = Fork(3, "fixed_shapes gives empty items a shape of some width")
SWEEP_APART = Fork(3, "auto parts equal labels in one sweep where swaps would pad too much")
LABELS_SHARED_OUT = Fork(3, "SubEpochs gives no part more items of a label than Apart can place")
SPREAD_IN_TIME = Fork(3, "spread orders steps of few batches so that neighbours make up for them")


class Rules:
    """Follows one planning method, and learns the oldest that would have given the same batches.

    Attributes:
        method: The method to follow.
        oldest: The first method that has every fork noted so far. Saved states name it, so that
            an older release opens them wherever it plans the same.
    """

    def __init__(self, method: int) -> None:
        self.method = method
        self.oldest = FIRST_METHOD

    def allows(self, fork: Fork) -> bool:
        """Whether the method has this correction."""
        return self.method >= fork.method

    def note(self, fork: Fork) -> None:
        """Record that this correction changes the batches."""
        self.oldest = max(self.oldest, fork.method)

    def take(self, fork: Fork) -> bool:
        """`allows` and `note` in one, for a place where the two branches always differ."""
        if self.allows(fork):
            self.note(fork)
        return self.allows(fork)
