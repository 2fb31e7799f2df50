"""The samplers whose states and pickles a release stored. Only released names may appear here."""

import hashlib
import json
from functools import partial

import numpy as np

import batching
from batching import Budget, Groups, Keep, Mix, Steps, SubEpochs

_UNIFORM = batching.RandomSource(0).uniform(120)
LENGTHS = np.floor(30 + 2000 * _UNIFORM * _UNIFORM * _UNIFORM) / 100
_TAIL = batching.RandomSource(1).uniform(6000)
HEAVY_TAIL = np.floor(10 + 30 / (1.004 - _TAIL)) / 100
NUMBERS = np.arange(120)


def by_edges(lengths, random, edges=(5,)):
    order = random.permutation(len(lengths))
    return order[np.searchsorted(edges, lengths[order]).argsort(kind="stable")]


def _create(spec, lengths=LENGTHS, **options):
    return partial(batching.create, spec, lengths, **options)


batching.register("by-edges", by_edges)
SAMPLERS = {
    "random": _create("random", batch_size=4),
    "sorted": _create("sorted:descending=true", budget=Budget(60, padded=False)),
    "bucket": _create("bucket:boundaries=2/8", budget=60, seed=3, rank=1, world_size=2),
    "alternated": _create("alternated:bins=3", budget=60, using=[Steps(False, 2)]),
    "auto": _create("auto:max_padding=0.2", batch_size=4),
    "auto rounded": _create("auto:max_padding=0.3", budget=Budget(60, pad_to_multiple=2)),
    "list option": _create("by-edges:edges=2/8", batch_size=4),
    "drop_last": _create("random", np.arange(1, 34), batch_size=3, drop_last=True),
    "exact pairs": _create("random", [0.1, 0.7] * 40, budget=Budget(0.1 + 0.7, padded=False)),
    "mix": _create("random", batch_size=4, using=[Mix(NUMBERS % 3, {0: 1, 1: 2, 2: 6}, size=300)]),
    "pieces": _create(
        "alternated",
        np.c_[LENGTHS, LENGTHS[::-1]],
        budget=(60, None),
        using=[
            Groups(NUMBERS % 2),
            Keep(max_length=18),
            Mix(NUMBERS > 30, temperature=3),
            SubEpochs(2),
        ],
    ),
}
TOO_LARGE_TO_PICKLE = {
    f"auto {limit}": _create(f"auto:max_padding={limit}", HEAVY_TAIL, budget=200)
    for limit in (0.4, 0.5, 0.6)
} | {
    "many groups": _create(
        "auto:max_padding=0.2", HEAVY_TAIL, batch_size=4, using=[Groups(np.arange(6000) % 40)]
    )
}


def digest(batches):
    return hashlib.sha256(json.dumps(list(batches)).encode()).hexdigest()[:12]


def of_release(release):
    """The functions that build a release's stored samplers, by name."""
    if release == "eb63501":
        return SAMPLERS | TOO_LARGE_TO_PICKLE
    from tests.release import more_samplers

    return more_samplers.SAMPLERS | ({} if release == "0cf565e" else more_samplers.DEFAULTS)
