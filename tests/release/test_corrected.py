"""Plans of 0cf565e that planning method 3 corrects. Its states still finish their epoch on them.

With that release on the path, running this file wrote ``corrected.json``.
"""

import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import batching
from batching import Apart, Groups, SortFirst, SubEpochs
from batching.core.corrections import PLANNER

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = Path(__file__).parent / "0cf565e/sampler_states/corrected.json"
NUMBERS = np.arange(240)
LENGTHS = 1 + np.floor(1900 * batching.RandomSource(0).uniform(240)) / 100
LIKE_LENGTHS = LENGTHS.argsort(kind="stable").argsort() // 24 * 4 + NUMBERS % 4


def case(spec, *pieces, lengths=LENGTHS, **options):
    return partial(batching.create, spec, lengths, using=pieces, **options)


# Each saves after one batch of epoch 0, and resumes on one rank.
CASES = {
    "sorted steps": case("steps:step_size=24", SortFirst(), Groups(NUMBERS % 3), budget=160),
    "empty shape": case("bucket:fixed_shapes=true", lengths=NUMBERS % 3, budget=4),
    "crowded labels": case("auto:max_padding=0.2", Apart(LIKE_LENGTHS), batch_size=8),
    "long rest": case("packed", SortFirst(), lengths=[*range(4, 11)] * 70, budget=14, world_size=2),
    "sub-epochs": case("steps:step_size=12", SubEpochs(4), Apart(NUMBERS % 24), seed=2),
}


def digest(plan):
    return hashlib.sha256(json.dumps(list(plan)).encode()).hexdigest()[:12]


def resumed(name):
    first, second = CASES[name](), CASES[name](world_size=1)
    first.seek(0, 1)
    second.load_state_dict(first.state_dict())
    next(iter(second))
    second.load_state_dict(second.state_dict(consumed=1))
    return second


@pytest.mark.parametrize("name", CASES)
def test_a_released_state_keeps_its_batches_and_a_new_run_gets_others(name, monkeypatch):
    monkeypatch.setattr("batching.core.fewest._TRIES", 0)  # it takes seconds to give up
    state, rest = json.loads(STORED.read_text())[name]
    sampler = resumed(name)
    assert sampler.state_dict()["planner"] == PLANNER
    # The parts that trade items are the later ones, in which the release raised an error.
    assert digest(sampler.upcoming()) != rest or name == "sub-epochs"
    again = CASES[name](world_size=1)
    again.load_state_dict(sampler.state_dict())
    assert again.upcoming() == sampler.upcoming()

    sampler.load_state_dict(state)
    assert digest(sampler.upcoming()) == rest
    assert sampler.state_dict()["planner"] == state["planner"]
    list(sampler)
    assert list(sampler) == again.plan(1)


def streamed():
    def strategy(lengths, **options):
        using = [Apart(LIKE_LENGTHS[: len(lengths)])] if len(lengths) > 2 else []
        return batching.create("auto:max_padding=0.2", lengths, using=using, **options)

    return digest(
        batching.batch_stream(NUMBERS.tolist(), LENGTHS.item, strategy=strategy, batch_size=8)
    )


def test_a_stream_under_the_method_of_a_released_state_has_the_released_batches(monkeypatch):
    monkeypatch.setattr("batching.stream.reading.PLANNER", 2)
    assert streamed() == json.loads(STORED.read_text())["stream"]


if __name__ == "__main__":
    samplers = {name: resumed(name) for name in CASES}
    found = {name: [s.state_dict(), digest(s.upcoming())] for name, s in samplers.items()}
    STORED.write_text(json.dumps(found | {"stream": streamed()}) + "\n")
