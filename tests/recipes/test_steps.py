"""``--step-size``, ``--accumulate`` and the suffixes of a strategy."""

import re

import numpy as np
import pytest

import batching
from batching.recipes.catalogue import RECIPES
from batching.recipes.config import Training
from batching.recipes.data.sampling import build_samplers, without_spread
from tests.recipes.support import TINY, results_of, run, settings, step_log
from tests.support import need

need("torch")


@pytest.mark.parametrize("spread", [False, True])
def test_replayed_ranks_have_the_plan_of_real_ones(spread):
    lengths = np.random.RandomState(0).uniform(1, 9, 640)
    strategy = "auto:max_padding=1e+0+ranks=8"
    strategy = f"{strategy}+spread" if spread else without_spread(strategy)
    samplers = build_samplers(Training(strategy=strategy, step_size=32, accumulate=8), lengths)
    using = [batching.Steps(spread=spread)]
    for rank, sampler in enumerate(samplers):
        real = batching.AutoBatchSampler(
            lengths, batch_size=4, max_padding=1.0, rank=rank, world_size=8, using=using
        )
        assert list(sampler.plan(1)) == list(real.plan(1))
    assert len(samplers) == 8
    with pytest.raises(ValueError, match="for one process"):
        build_samplers(Training(strategy=strategy, batch_size=4), lengths, world_size=2)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:on one rank without accumulation")
def test_a_steps_loss_does_not_depend_on_how_it_is_split(tmp_path):
    flags = ["digits", *TINY, "--step-size", 16, "--data", tmp_path / "data"]
    free = settings("training.batch_size=none")
    ways = {
        "one batch": [*free, "--accumulate", 1],
        "by the limit": [],
        "by a budget": [*free, "--budget", 9],
        "random": ["--strategy", "random", "--resident"],
        "replayed": ["--strategy", "sorted+ranks=2+spread", "--accumulate", 4],
    }
    logs = []
    for name, way in ways.items():
        assert run(*flags, *way, "--output", tmp_path / name) == 0
        logs.append(step_log(tmp_path / name))
        assert [(each["epoch"], each["items"]) for each in logs[-1]] == [(1, 16), (2, 16)], name
        for ours, first in zip(logs[-1], logs[0], strict=True):
            assert ours == pytest.approx(first, rel=1e-4), name
    assert [e["loss"] for e in logs[0]] == [
        e["loss"] for e in results_of(tmp_path / "one batch")["history"]
    ]
    assert results_of(tmp_path / "replayed")["strategy"] == "sorted+ranks=2+spread"
    assert results_of(tmp_path / "replayed")["step_skew"] == pytest.approx(0)  # a step has all


def test_a_study_of_steps_has_its_own_strategies(capsys):
    assert run("study", "digits", "--step-size", 32, "--accumulate", 8, "--seeds", 1, "--list") == 0
    names = [line.split("-")[1] for line in capsys.readouterr().out.splitlines()]
    assert names == ["random", "steps", "auto_spread_false_ranks_8", "auto_ranks_8_spread"]


def test_a_small_corpus_gets_enough_steps_unless_a_limit_is_given(capsys):
    training = RECIPES["custom"].training
    (short,) = build_samplers(training, np.full(810, 0.45))
    (long,) = build_samplers(training, np.full(8100, 10.0))
    assert len(short) == 51
    assert len(long) == 8100 / 20
    assert run("custom", "--budget", 200, "--show-config") == 0
    assert re.search(r"(?i)min_steps\W+(none|null)", capsys.readouterr().out)
