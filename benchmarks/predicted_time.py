"""Predicted against measured seconds per epoch, for the recipes' model on real lengths.

    python -m benchmarks.predicted_time tables/chime4.tsv [--budget 100] [--ranks 2] [--save FILE]

The step is calibrated twice: before the epochs, as a user would, and in the gaps between their
steps, which takes the drift of a shared machine out of the comparison.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import distributed

import batching
from batching.recipes.catalogue import RECIPES
from batching.recipes.models import Batch
from batching.recipes.models.torch import Recogniser
from batching.recipes.models.weights import initial_weights
from batching.timing import AllReduce, calibrate, calibration_batches, predict_epoch
from benchmarks.epoch_time import INPUTS, OUTPUTS, STEP_SECONDS, STRATEGIES, RandomCorpus

REPEATS = 5


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_link(gradient_bytes: int, ranks: int) -> AllReduce:
    """From exchanging one number, and as many as the gradient has."""
    tiny, full = (
        np.median([seconds_of(partial(distributed.all_reduce, values)) for _ in range(30)])
        for values in (torch.zeros(1), torch.zeros(gradient_bytes // 4))
    )
    sent = 2 * (ranks - 1) / ranks * gradient_bytes
    return AllReduce(gradient_bytes, sent / max(full - tiny, 1e-6), tiny / (2 * (ranks - 1)))


def run(rank: int, arguments: argparse.Namespace, rendezvous: str) -> None:
    torch.set_num_threads(1)
    ranks = arguments.ranks
    chosen = np.random.RandomState(0).permutation(batching.read_corpus(arguments.lengths).lengths)
    steps = np.maximum(1, np.ceil(chosen[: arguments.utterances] / STEP_SECONDS)).astype(int)
    lengths, corpus = steps * STEP_SECONDS, RandomCorpus(steps)
    limits = {"budget": arguments.budget} if arguments.budget else {"batch_size": 16}
    weights = initial_weights(RECIPES["digits"].model, INPUTS, OUTPUTS)
    alone = trained = Recogniser(weights)
    link, barrier = None, lambda: None
    if ranks > 1:
        distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=ranks)
        trained, barrier = Recogniser(weights), distributed.barrier
        link = measure_link(sum(each.nbytes for each in weights.values()), ranks)

    def load(items: list[int]) -> Batch:
        return corpus.batch(items, int(steps[items].max()))

    samplers = [
        batching.create(spec, lengths, rank=rank, world_size=ranks, **limits) for spec in STRATEGIES
    ]
    shapes = len(calibration_batches(lengths, **limits))
    # Each strategy's steps are spread evenly over the timed rounds of the calibration.
    turns = [np.arange(len(each)) * REPEATS * shapes // len(each) for each in samplers]
    calls = itertools.count(-shapes)
    measured = np.zeros(len(samplers))

    def train_then_load(items: list[int]) -> Batch:
        turn = next(calls)
        for which, sampler in enumerate(samplers):
            for batch in map(load, sampler.plan(0).take(np.flatnonzero(turns[which] == turn))):
                measured[which] += seconds_of(partial(trained.step, batch, learning_rate=0.0))
        return load(items)

    step = partial(alone.step, learning_rate=0.0)
    options = {"repeats": REPEATS, "unit": "seconds", "synchronize": barrier, **limits}
    models = [calibrate(step, lengths, load=how, **options) for how in (load, train_then_load)]
    if ranks > 1:
        distributed.destroy_process_group()
    if rank:
        return
    print(f"{len(lengths):,} utterances, {limits}, {ranks} rank(s), {link}\n{models[1]}\n")
    print(
        "| Strategy | Measured | Predicted, interleaved | Predicted beforehand |\n|---|---|---|---|"
    )
    for sampler, seconds in zip(samplers, measured, strict=True):
        guesses = [predict_epoch(m, lengths, sampler, all_reduce=link).seconds for m in models]
        cells = " | ".join(f"{each:.2f} s ({each / seconds - 1:+.1%})" for each in guesses[::-1])
        print(f"| `{sampler.spec}` | {seconds:.2f} s | {cells} |")
    if arguments.save:
        models[1].save(arguments.save)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", help="a corpus or a table of seconds")
    parser.add_argument("--utterances", type=int, default=512, help="the size of a random subset")
    parser.add_argument("--budget", type=float, help="padded seconds; by default, 16 items a batch")
    parser.add_argument("--ranks", type=int, default=1, help="real processes on this machine")
    parser.add_argument("--save", help="a file for the cost model")
    arguments = parser.parse_args()
    if arguments.ranks == 1:
        return run(0, arguments, "")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (arguments, f"file://{folder}/ranks"), arguments.ranks)


if __name__ == "__main__":
    main()
