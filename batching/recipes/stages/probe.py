"""Trying the training step without training: how long it takes, and how much fits."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from batching.timing import calibrate, find_budget

from ..models import Batch, Recogniser
from .run import Run
from .training_set import TrainingSet


class Step:
    """One update of a fresh model. It pickles without the model, for trials in other processes."""

    def __init__(self, run: Run) -> None:
        self.run = run

    @cached_property
    def data(self) -> TrainingSet:
        """The run's training set."""
        return TrainingSet(self.run.config, self.run.preparation.load()["train"])

    @cached_property
    def recogniser(self) -> Recogniser:
        """The model that the steps change."""
        return self.data.recogniser()

    def load(self, items: list[int]) -> Batch:
        """The batch of these utterances."""
        return self.data.load(0, items)

    def __call__(self, items: list[int]) -> None:
        """Load these utterances and train on them."""
        self.recogniser.step(self.load(items))

    def __reduce__(self) -> tuple[type[Step], tuple[Run]]:
        return Step, (self.run,)


def save_cost_model(run: Run, path: Path) -> None:
    """Time the step on a few batch shapes, for ``batching compare --cost-model``."""
    step, training = Step(run), run.config.training
    if not (training.batch_size or training.budget):
        raise ValueError("--calibrate needs the batches' limit: give --batch-size or --budget")
    model = calibrate(
        step.recogniser.step,  # returns the loss as a number, so it waits for the device
        step.data.seconds,
        batch_size=training.batch_size,
        budget=training.budget,
        load=step.load,
        unit="seconds",
    )
    model.save(path)
    run.say(f"cost model: {path}; use it with batching compare CORPUS --cost-model FILE")


def report_budget(run: Run, max_bytes: int) -> None:
    """Find the largest budget whose worst batches fit, and say how to use it."""
    step = Step(run)
    found = find_budget(
        step,
        step.data.seconds,
        max_bytes,
        batch_size=run.config.training.batch_size,
        device=step.recogniser.device,
    )
    run.say(f"the worst batches take {found.peak / 1e6:,.0f} MB at --budget {found.budget:.6g}")
