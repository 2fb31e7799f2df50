"""Plans and states that every later release, on every platform, must give again.

If this fails, users' checkpoints would resume onto other batches. Keep the old planner for
states that name it, and name the correction in `batching.core.corrections`.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import batching
from batching.core.position import Position
from tests.core.cases import ORDERS, speech

PINNED = Path(__file__).with_name("pinned.json")
LENGTHS = speech(3000)
LABELS = np.arange(3000) % 3
CASES = {
    "items": (LENGTHS, {"batch_size": 16}),
    "budget": (LENGTHS, {"budget": 100, "seed": 5}),
    "tight": (LENGTHS, {"budget": 35, "batch_size": 20}),
    "ranks": (LENGTHS, {"budget": 100, "world_size": 4, "using": [batching.Steps(accumulate=2)]}),
    "drop_last": (LENGTHS, {"batch_size": 7, "drop_last": True, "world_size": 2}),
    "columns": (
        np.c_[LENGTHS, LENGTHS + speech(3000, 1) / 8],
        {"budget": (batching.Budget(150, quadratic=30), batching.Budget(90, padded=False))},
    ),
    "pieces": (
        LENGTHS,
        {
            "budget": 100,
            "using": [
                batching.Groups(LABELS == 0),
                batching.Keep(max_length=18),
                batching.Mix(np.arange(3000) > 500, temperature=3),
                batching.SubEpochs(2),
            ],
        },
    ),
    "large": (1 + 19 * batching.RandomSource(0).uniform(140_000), {"budget": 100}),
}
NAMES = [f"{spec} {case}" for spec in ORDERS for case in CASES]


def digest(plan):
    return hashlib.sha256(json.dumps(list(plan)).encode()).hexdigest()[:12]


def run(name):
    """Five steps into epoch 1, then two more with another rank."""
    spec, case = name.split()
    lengths, options = CASES[case]
    first = batching.create(spec, lengths, spread=False, **options)
    first.seek(1, 5)
    second = first.replace(world_size=first.world_size + 1)
    second.load_state_dict(first.state_dict())
    list(second)
    return first, second, second.state_dict(consumed=2)


@pytest.mark.filterwarnings("ignore:max_padding")
@pytest.mark.parametrize("name", NAMES)
def test_plans_and_states_are_pinned(name):
    plan, state, rest = json.loads(PINNED.read_text())[name]
    first, second, saved = run(name)
    for each in [state] if name.endswith("pieces") else [state, saved]:
        second.load_state_dict(each)
        assert digest(second.upcoming(all_ranks=True)) == rest
    if not name.endswith("pieces"):  # its Mix was unfair: only states of planner 1 follow it
        assert digest(first.plan(1, all_ranks=True)) == plan


ON_RANKS = {"budget": 100, "world_size": 4}
LATER = {
    "steps": ("steps:step_size=64,accumulate=4", ON_RANKS),
    "unpadded steps": ("steps:step_size=64", {"budget": batching.Budget(60, padded=False)}),
    "spread": ("auto:spread=true", ON_RANKS),
    "spread on one rank": ("sorted:spread=true", {"budget": 100}),
    "spread in large steps": ("auto:spread=true,accumulate=2", ON_RANKS),
    "spread rounds": ("auto:accumulate=3", {"batch_size": 8, "world_size": 4}),
    "packed": ("packed:row_length=25", ON_RANKS),
    "fixed shapes": ("bucket:fixed_shapes=true", ON_RANKS),
    "rounded": ("auto:max_padding=0.2", {"budget": batching.Budget(100, 0.5, items_multiple=4)}),
    "mix": ("auto", CASES["pieces"][1]),
    "many groups": ("auto", {"batch_size": 4, "using": [batching.Groups(np.arange(3000) % 40)]}),
    "apart": ("auto", ON_RANKS | {"using": [batching.Apart(np.arange(3000) % 300)]}),
    "local": ("auto", ON_RANKS | {"using": [batching.Local(2), batching.SortFirst()]}),
    "same group": (
        "alternated",
        ON_RANKS | {"using": [batching.Groups(LABELS), batching.Steps(same_group=True)]},
    ),
}


def later_plan(name):
    spec, options = LATER[name]
    sampler = batching.create(spec, LENGTHS, **options)
    if "spread" not in name:
        sampler = sampler.replace(spread=False)
    if name == "mix":  # planner 4 sorts its epochs sooner, and so breaks ties otherwise
        return digest(sampler._schedule(Position(1, planner=3)).plan())
    return digest(sampler.plan(1, all_ranks=True))


@pytest.mark.filterwarnings("ignore:max_padding")
@pytest.mark.parametrize("name", LATER)
def test_plans_of_later_methods_are_pinned(name):
    assert later_plan(name) == json.loads(PINNED.with_stem("pinned-later").read_text())[name]
