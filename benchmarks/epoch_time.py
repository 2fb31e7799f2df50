"""Seconds per epoch for each strategy on real lengths, against what the padding predicts.

    python -m benchmarks.epoch_time TABLES/chime4.tsv --framework torch

Trains the recipes' model on random features. With MXNet, its own bucketing runs as the baseline.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

import batching
from recipes.config import Model
from recipes.frameworks import FRAMEWORKS, Batch, initial_weights, load_framework
from recipes.inputs import pad

STRATEGIES = ("random", "sorted", "bucket", "alternated", "auto:max_padding=0.05")
STEP_SECONDS = 0.03
INPUTS, OUTPUTS = 240, 32
CHARACTERS_PER_STEP = 0.45  # about 15 a second, as in CHiME-4
TURNS = 8


@dataclass
class Contestant:
    """The batches of one epoch, each with the width it is padded to, and their best times."""

    name: str
    step: Callable[[Batch], object]
    batches: Sequence[tuple[Sequence[int], int]]
    seconds: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = np.full(len(self.batches), np.inf)


class RandomCorpus:
    def __init__(self, steps: np.ndarray) -> None:
        random = np.random.RandomState(0)
        self.steps = steps
        self.features = random.standard_normal((steps.max(), INPUTS)).astype(np.float32)
        self.labels = (np.arange(steps.max()) % (OUTPUTS - 1) + 1).astype(np.int32)

    def batch(self, items: Sequence[int], width: int) -> Batch:
        steps = self.steps[list(items)]
        features = np.zeros((len(steps), width, INPUTS), np.float32)
        for row, count in zip(features, steps, strict=True):
            row[:count] = self.features[:count]
        labels = [self.labels[: max(1, int(count * CHARACTERS_PER_STEP))] for count in steps]
        return Batch(features, steps, *pad(labels))


def race(contestants: Sequence[Contestant], corpus: RandomCorpus, rounds: int) -> None:
    """Take turns within each epoch, and keep each batch's best time: the machine is noisy."""
    for _ in range(rounds):
        for turn in range(TURNS):
            for each in contestants:
                for number in np.array_split(np.arange(len(each.batches)), TURNS)[turn]:
                    start = time.perf_counter()
                    each.step(corpus.batch(*each.batches[number]))
                    each.seconds[number] = min(each.seconds[number], time.perf_counter() - start)


def report(contestants: Sequence[Contestant], steps: np.ndarray) -> None:
    """An epoch that leaves items out is scaled up to the whole."""
    print("| Batches | Steps | Padding | Seconds | Saved | Predicted | Saved / predicted |")
    print("|---|---|---|---|---|---|---|")
    first = None
    for each in contestants:
        real = sum(steps[list(items)].sum() for items, _ in each.batches)
        padded = sum(len(items) * width for items, width in each.batches)
        costs = np.array([each.seconds.sum(), padded]) * steps.sum() / real
        first = costs if first is None else first
        saved, predicted = 1 - costs / first
        gains = f"{saved:.1%} | {predicted:.1%} | {saved / predicted:.0%}" if predicted else "| |"
        figures = f"{len(each.batches)} | {1 - real / padded:.1%} | {costs[0]:.1f}"
        print(f"| {each.name} | {figures} | {gains} |")
        if left_out := len(steps) - sum(len(items) for items, _ in each.batches):
            note = (
                f"{each.name} leaves out {left_out} utterances; it took {each.seconds.sum():.1f} s"
            )
            print(f"\n{note}, scaled up above to all of the speech.")


def explain(contestants: Sequence[Contestant]) -> None:
    """Padding predicts time only where a batch's cost is its volume. Fit what else it pays for."""
    shapes = [(len(items), width) for each in contestants for items, width in each.batches]
    terms = np.array([(1, width, size * width) for size, width in shapes], float)
    seconds = np.concatenate([each.seconds for each in contestants])
    fixed, serial, volume = np.linalg.lstsq(terms, seconds, rcond=None)[0]
    print(
        f"\nA batch takes about {1e3 * fixed:.1f} ms + {1e6 * serial:.0f} us x width "
        f"+ {1e6 * volume:.1f} us x items x width."
    )


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", help="a corpus or a table of seconds")
    parser.add_argument("--framework", choices=FRAMEWORKS, default="torch")
    parser.add_argument("--strategy", action="append", help="beside random")
    parser.add_argument("--utterances", type=int, default=1504, help="the size of a random subset")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--hidden", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args(words)

    lengths = batching.read_corpus(arguments.lengths).lengths
    chosen = np.random.RandomState(0).permutation(lengths)[: arguments.utterances]
    steps = np.maximum(1, np.ceil(chosen / STEP_SECONDS)).astype(int)
    print(f"{len(chosen):,} of {len(lengths):,} utterances, {chosen.sum() / 3600:.2f} h\n")
    weights = initial_weights(Model(layers=2, hidden=arguments.hidden), INPUTS, OUTPUTS)
    recogniser = load_framework(arguments.framework).Recogniser(weights)

    def step(batch: Batch) -> float:
        # The weights stay put, so that all strategies compute on the same numbers.
        return recogniser.step(batch, learning_rate=0.0)

    contestants = []
    for spec in dict.fromkeys(["random", *(arguments.strategy or STRATEGIES)]):
        sampler = batching.create(spec, steps, batch_size=arguments.batch_size)
        batches = [(items, int(steps[items].max())) for items in sampler]
        contestants.append(Contestant(f"`{sampler.spec}`", step, batches))
    if arguments.framework == "mxnet":
        from benchmarks.mxnet_bucketing import bucket_batches, bucketing_step

        edges = batching.BucketBatchSampler(steps, batch_size=arguments.batch_size).boundaries
        widths = [*map(int, edges), int(steps.max())]
        batches = bucket_batches(steps, widths, arguments.batch_size)
        baseline = bucketing_step(weights, widths[-1], arguments.batch_size)
        contestants.append(
            Contestant(f"`BucketingModule`, {len(widths)} buckets", baseline, batches)
        )
    race(contestants, RandomCorpus(steps), arguments.rounds)
    report(contestants, steps)
    explain([each for each in contestants if each.step is step])


if __name__ == "__main__":
    main()
