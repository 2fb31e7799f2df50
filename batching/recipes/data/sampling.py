"""From a recipe's settings to its batch samplers."""

from __future__ import annotations

import os
import re
import warnings
from typing import Any, NamedTuple

import batching

from ..config import Training

_SMALLEST_CHOSEN_BATCH = 8


class Strategy(NamedTuple):
    """A value of ``--strategy``: a spec for `batching.create`, then any of three suffixes.

    Attributes:
        spread: ``+spread`` asks for ``spread=True``. Without it, the sampler chooses.
        replayed_ranks: ``+ranks=8`` has one process train on the batches of eight ranks.
        packed: ``+packed`` lays each batch's utterances end to end in rows, instead of padding.
    """

    spec: str
    spread: bool = False
    replayed_ranks: int = 1
    packed: bool = False

    @classmethod
    def parse(cls, text: str) -> Strategy:
        """Read text such as ``auto:max_padding=0.1+ranks=8+spread``."""
        spec, *suffixes = re.split(r"\+(?=[a-z])", text)
        strategy = cls(spec)
        for suffix in suffixes:
            if suffix == "spread":
                strategy = strategy._replace(spread=True)
            elif suffix == "packed":
                strategy = strategy._replace(packed=True)
            elif ranks := re.fullmatch(r"ranks=([1-9]\d*)", suffix):
                strategy = strategy._replace(replayed_ranks=int(ranks[1]))
            else:
                raise ValueError(
                    f"a strategy may end in +spread, +packed or +ranks=N, got +{suffix}"
                )
        return strategy

    @property
    def draws_steps(self) -> bool:
        """Whether this is `batching.StepBatchSampler`, which takes the step's size itself."""
        return self.spec.partition(":")[0] == "steps"


def trial_sampler(training: Training) -> batching.BatchSampler:
    """A sampler of made-up lengths on the launcher's ranks. Wrong settings fail here."""
    ranks = int(os.environ.get("WORLD_SIZE") or os.environ.get("DMLC_NUM_WORKER") or 1)
    batches = (training.accumulate or 1) * Strategy.parse(training.strategy).replayed_ranks * ranks
    lengths = [1e-6] * 8 * (training.step_size or batches)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # they would be about the made-up lengths
        return build_samplers(training, lengths, world_size=ranks)[0]


def spreads_by_default(training: Training) -> bool:
    """Whether the sampler spreads the lengths although the strategy does not ask for that."""
    return "spread" not in training.strategy and trial_sampler(training).spread


def without_spread(strategy: str) -> str:
    """A strategy's text with ``spread=false``."""
    spec = Strategy.parse(strategy).spec
    separator = "," if ":" in spec else ":"
    return f"{spec}{separator}spread=false{strategy.removeprefix(spec)}"


def build_samplers(
    training: Training, lengths: Any, rank: int = 0, world_size: int = 1
) -> list[batching.BatchSampler]:
    """This process's sampler; or with ``+ranks=N``, that of each rank that it stands in for."""
    strategy = Strategy.parse(training.strategy)
    replayed, accumulate = strategy.replayed_ranks, training.accumulate
    if replayed > 1:
        if world_size > 1:
            raise ValueError(f"+ranks={replayed} is for one process, but {world_size} are running")
        if accumulate and accumulate % replayed:
            raise ValueError(f"--accumulate {accumulate} is not a multiple of +ranks={replayed}")
        world_size, accumulate = replayed, accumulate and accumulate // replayed
    options: dict[str, Any] = {"batch_size": training.batch_size, "budget": training.budget}
    if strategy.draws_steps:
        if strategy.spread:
            raise ValueError("the strategy steps spreads the lengths already: leave out +spread")
        if training.step_size is None and "step_size" not in strategy.spec:
            raise ValueError("the strategy steps needs --step-size")
        given = {"step_size": training.step_size, "accumulate": accumulate}
        options |= {name: value for name, value in given.items() if value}
    else:
        if training.step_size:
            options["batch_size"], accumulate = _split_step(training, accumulate, world_size)
        elif training.min_steps and not training.batch_size:
            batches = training.min_steps * (accumulate or 1) * world_size
            options["batch_size"] = max(_SMALLEST_CHOSEN_BATCH, len(lengths) // batches)
        if accumulate:
            options["accumulate"] = accumulate
        if strategy.spread:
            options["spread"] = True
    options |= {"seed": training.seed, "world_size": world_size}
    ranks = range(replayed) if replayed > 1 else [rank]
    return [batching.create(strategy.spec, lengths, rank=each, **options) for each in ranks]


def _split_step(training: Training, accumulate: int | None, world_size: int) -> tuple[int, int]:
    """The batch size and the accumulation that make up ``step_size`` items."""
    step_size = training.step_size or 0
    if training.budget:
        raise ValueError(
            f"under a budget, the steps of {training.strategy} vary in size: with --step-size, "
            "give --strategy steps, or --accumulate without --budget"
        )
    if not accumulate:
        accumulate = max(1, step_size // ((training.batch_size or step_size) * world_size))
    size, rest = divmod(step_size, accumulate * world_size)
    if rest or training.batch_size not in (None, size):
        raise ValueError(
            f"--step-size {step_size} is not {world_size} rank(s) times {accumulate} batch(es) of "
            f"{training.batch_size or 'equally many'} items: change it, or give --strategy steps"
        )
    return size, accumulate
