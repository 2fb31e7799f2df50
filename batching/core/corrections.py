"""The versions of the planner, and the first version that has each correction.

A saved state holds only a count of batches, so it must finish its epoch under the planner that
wrote it. Each correction is therefore a condition, such as ``if planner >= FAIR_MIX``, with the old
branch kept beside it.
"""

PLANNER = 4  # the newest

FAIR_MIX = 2  # Mix draws every item of a source equally often
SMALL_GROUPS_WHOLE = 2  # SubEpochs keeps groups whole that are too small to split
ROUNDING_PADS = 2  # auto counts what pad_to_multiple adds as padding
MANY_GROUPS_AT_ONCE = 2  # auto calibrates many groups together
LONGER_CALIBRATION = 2  # auto goes on calibrating where ten attempts stop short
EXACT_PAIRS = 2  # two unpadded items that meet the limit exactly may share a batch
REST_DROPS_ITEMS = 2  # under drop_last, a resumed epoch leaves out what would exceed len()

REST_WITHIN_LEN = 3  # a resumed epoch has no more batches than len()
SORTED_ACROSS_GROUPS = 3  # sorted steps go from short to long once, not once for each group
NO_EMPTY_SHAPE = 3  # fixed_shapes gives empty items a shape of some width
SWEEP_APART = 3  # auto parts equal labels in one sweep where swaps would pad too much
LABELS_SHARED_OUT = 3  # SubEpochs gives no part more items of a label than Apart can place
SPREAD_OVER_TIME = 3  # spread orders steps of few batches so that neighbours make up for them

DEFAULT_SPREAD = 4  # spread is chosen by default, so a sampler follows its trainer's accumulation
HOPELESS_WIDTHS = 4  # auto tries no narrower buckets where even sorted batches pad too much
APART_LOSES_NOTHING = 4  # an epoch that has no room for a label is refused, and not left short
WHOLE_NUMBER_SWEEPS = 4  # spread evens out a long epoch in whole numbers, which is quicker
