"""The samplers and values that releases from 0cf565e on stored. Only its names may appear here."""

from functools import partial

import numpy as np

import batching
from batching import Apart, Budget, Groups, Keep, Local, Mix, SortFirst, Steps, SubEpochs
from tests.release.samplers import LENGTHS, NUMBERS

COLUMNS = np.c_[LENGTHS, LENGTHS[::-1]]
MIX = Mix(NUMBERS % 3, {0: 1, 1: 2, 2: 6}, by="items", size=150)
SPEAKERS, TASKS = Apart(NUMBERS % 40), Groups(NUMBERS % 3)


def _create(spec, *pieces, lengths=LENGTHS, **options):
    return partial(batching.create, spec, lengths, using=pieces, **options)


SAMPLERS = {
    "random": _create("random", batch_size=4),
    "sorted": _create("sorted:shuffle_batches=true", budget=Budget(60, quadratic=30)),
    "bucket": _create("bucket", budget=Budget(60, items_multiple=2), seed=3),
    "fixed shapes": _create("bucket:buckets=3,fixed_shapes=true", budget=60),
    "alternated": _create("alternated:bin_size=30", Steps(balance=False), budget=60, world_size=2),
    "auto": _create("auto:max_padding=0.2", batch_size=4),
    "auto rounded": _create("auto:max_padding=0.3", budget=Budget(60, pad_to_multiple=2)),
    "auto oversize": _create("auto:max_padding=0.3", budget=Budget(15, allow_oversize=True)),
    "auto columns": _create("auto:max_padding=0.5", lengths=COLUMNS, budget=(60, 70)),
    "auto many groups": _create("auto:max_padding=0.4", Groups(NUMBERS % 40), batch_size=2),
    "custom": _create("by-edges:edges=2/8", batch_size=4),
    "packed": _create("packed:row_length=25,gap=0.5", budget=50),
    "packed groups": _create("packed", TASKS, budget=40),
    "steps": _create("steps:step_size=24,accumulate=3", budget=120, world_size=2),
    "steps shuffled": _create("steps:step_size=24,stratify=false", budget=120, world_size=2),
    "steps unpadded": _create("steps:step_size=24", budget=Budget(40, padded=False)),
    "steps columns": _create("steps:step_size=24", lengths=COLUMNS, budget=(130, 130)),
    "steps drop_last": _create("steps:step_size=28", TASKS, budget=130, drop_last=True),
    "steps apart": _create("steps:step_size=12", SPEAKERS, budget=60),
    "steps same group": _create("steps:step_size=20", TASKS, Steps(same_group=True), budget=120),
    "spread": _create("auto:max_padding=0.2", Steps(spread=True), batch_size=4),
    "spread on ranks": _create("sorted:spread=true", budget=40, world_size=2),
    "spread accumulated": _create("bucket", Steps(accumulate=3, spread=True), batch_size=2),
    "same group": _create("random", TASKS, Steps(same_group=True), batch_size=4, world_size=2),
    "apart": _create("auto:max_padding=0.3", SPEAKERS, batch_size=4),
    "apart budget": _create("bucket", SPEAKERS, budget=30),
    "apart drop_last": _create("random", SPEAKERS, batch_size=7, drop_last=True),
    "local": _create("alternated", Local(2), batch_size=4, world_size=2),
    "local groups": _create("random", Local(2), TASKS, budget=60, world_size=2),
    "mix": _create("auto:max_padding=0.3", MIX, budget=60),
    "mix of items": _create("random", Mix(weights=1.0 + NUMBERS % 4), batch_size=4),
    "sub-epochs": _create("bucket", SubEpochs(3), Keep(mask=NUMBERS != 7), batch_size=3),
    "small groups": _create("random", SubEpochs(2), Groups(NUMBERS % 40), batch_size=3),
    "sorted first": _create("auto:max_padding=0.2", SortFirst(2), budget=60),
    "sorted first on ranks": _create("random", SortFirst(2), TASKS, batch_size=4, world_size=2),
    "sorted first steps": _create("steps:step_size=24", SortFirst(2), batch_size=4),
    "sorted first local": _create("random", SortFirst(2), Local(2), budget=60, world_size=2),
    "sorted first packed": _create("packed:row_length=25", SortFirst(2), budget=50),
}
OTHER_RANKS = 4
EPOCHS = range(3)

# Without spread, as most users build them. Only d3513e8 stored these.
DEFAULTS = {
    f"{name} {hardware}": _create(spec, *pieces, **options)
    for name, spec in {
        "auto": "auto:max_padding=0.3",
        "bucket": "bucket:buckets=4",
        "alternated": "alternated:bins=3",
        "sorted": "sorted:shuffle_batches=true",
        "random": "random",
    }.items()
    for hardware, pieces, options in (
        ("under a budget", (), {"budget": 40}),
        ("on ranks", (), {"budget": 40, "world_size": 2}),
        ("accumulated", (Steps(accumulate=2),), {"budget": 40}),
        ("by count", (Steps(accumulate=2),), {"batch_size": 3, "world_size": 2}),
    )
}


def values():
    """Public objects other than samplers, which users pickle with their configurations."""
    sampler = SAMPLERS["steps"]()
    return {
        "budget": Budget(60, 2, 30, False, allow_oversize=True, items_multiple=2),
        "steps": Steps(False, 2, True, True),
        "pieces": [MIX, SPEAKERS, TASKS, Keep(max_length=9), Local(2), SortFirst(), SubEpochs(2)],
        "plans": [SAMPLERS[name]().plan(1) for name in ("steps", "packed", "fixed shapes")],
        "windows": batching.Windows(LENGTHS, size=8, overlap=2),
        "measurement": batching.measure(LENGTHS, sampler, epochs=2, world_size=2),
    }
