"""Seconds per epoch for each strategy on real lengths, against what the padding predicts.

    python -m benchmarks.epoch_time tables/chime4.tsv --framework torch

Trains the recipes' model on random features. With MXNet, its own bucketing runs as the baseline.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

import batching
from batching.recipes.config import Model
from batching.recipes.data.inputs import pad
from batching.recipes.models import FRAMEWORKS, Batch, load_framework
from batching.recipes.models.weights import initial_weights

STRATEGIES = ("random", "sorted", "bucket", "alternated", "auto:max_padding=0.05")
STEP_SECONDS = 0.03
INPUTS, OUTPUTS = 240, 32
CHARACTERS_PER_STEP = 0.45  # about 15 a second, as in CHiME-4
TURNS = 32


@dataclass
class Contestant:
    """The batches of one epoch, each with the width it is padded to, and their best times."""

    name: str
    step: Callable[[Batch], object]
    batches: Sequence[tuple[Sequence[int], int]]
    seconds: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.seconds = np.full((2, len(self.batches)), np.inf)  # the step, and the loss alone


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


def loss_alone(framework: str, longest: int, batch_size: int) -> Callable[[Batch], object]:
    """The CTC loss and its gradient. It stops at each utterance's end, so padding is free there."""
    scores = np.random.RandomState(0).standard_normal((longest, batch_size, OUTPUTS))

    def logits(batch: Batch) -> np.ndarray:
        return scores[: batch.features.shape[1], : len(batch.frames)].astype(np.float32)

    def in_torch(batch: Batch) -> None:
        import torch

        frames, labels, counts = map(torch.as_tensor, batch[1:4])
        values = torch.tensor(logits(batch), requires_grad=True).log_softmax(2)
        torch.nn.functional.ctc_loss(values, labels.long(), frames, counts).backward()

    def in_mxnet(batch: Batch) -> None:
        from mxnet import autograd, nd

        from batching.recipes.models.mxnet import ctc_losses

        values, *rest = map(nd.array, (logits(batch), *batch[1:4]))
        values.attach_grad()
        with autograd.record():
            losses = ctc_losses(nd, values, *rest)
        losses.backward()
        nd.waitall()

    return in_torch if framework == "torch" else in_mxnet


def race(
    contestants: Sequence[Contestant],
    corpus: RandomCorpus,
    loss: Callable[[Batch], object],
    rounds: int,
) -> None:
    """Take turns within each epoch, and keep each batch's best time: the machine is noisy."""
    for _, turn, each in itertools.product(range(rounds), range(TURNS), contestants):
        for number in range(turn, len(each.batches), TURNS):
            batch = corpus.batch(*each.batches[number])
            for best, work in zip(each.seconds, (each.step, loss), strict=True):
                start = time.perf_counter()
                work(batch)
                best[number] = min(best[number], time.perf_counter() - start)


def report(contestants: Sequence[Contestant], steps: np.ndarray) -> None:
    """Savings are against the first. An epoch that leaves items out is scaled up to the whole."""
    columns = (
        "Batches, Padding, Seconds, In the loss, Saved, Predicted, Ratio, Ratio outside the loss"
    )
    print(f"| {columns.replace(',', ' |')} |\n{'|---' * 8}|")
    first = None
    for each in contestants:
        real = sum(steps[list(items)].sum() for items, _ in each.batches)
        padded = sum(len(items) * width for items, width in each.batches)
        seconds, loss = each.seconds.sum(axis=1) * steps.sum() / real
        costs = np.array([seconds, seconds - loss, padded / real])
        first = costs if first is None else first
        saved, saved_outside, predicted = 1 - costs / first
        cells = [each.name, f"{1 - real / padded:.1%}", f"{seconds:.1f}", f"{loss:.1f}"]
        if predicted:
            cells += [f"{saved:.1%}", f"{predicted:.1%}"]
            cells += [f"{saved / predicted:.0%}", f"{saved_outside / predicted:.0%}"]
        print("|", " | ".join(cells + [""] * (8 - len(cells))), "|")
    for each in contestants:
        if left_out := len(steps) - sum(len(items) for items, _ in each.batches):
            print(f"\n{each.name} leaves out {left_out} utterances; its time is scaled up.")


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
    loss = loss_alone(arguments.framework, int(steps.max()), arguments.batch_size)
    race(contestants, RandomCorpus(steps), loss, arguments.rounds)
    report(contestants, steps)


if __name__ == "__main__":
    main()
