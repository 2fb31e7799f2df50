"""The time and memory of an encoder on random batches through run_by_length, and the usual ways.

    python -m benchmarks.by_length tables/*.tsv
    python -m benchmarks.by_length tables/chime4.tsv --model Transformer --items 8 32
    python -m benchmarks.by_length tables/chime4.tsv --small-cases    # where groups gain least

A forward and a backward pass at 25 frames a second; an epoch's time is estimated from a sample of
its batches. The ways take turns. No batch is repeated, since training seldom meets a shape twice
and a CPU builds a kernel for each. Memory is the peak of all tensors in one large random batch.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

import batching
from batching.torch import run_by_length
from benchmarks.encoders import Conformer, Transformer
from benchmarks.tables import print_table, read_tables

FRAMES_PER_SECOND = 25
MODELS = {"Conformer": Conformer, "Transformer": Transformer}

Way = Callable[[Tensor, Tensor], Tensor]
Batches = list[np.ndarray]


def padded_size(lengths: np.ndarray) -> int:
    return len(lengths) * int(lengths.max())


class Sample:
    """Some batches of an epoch, each of which stands for an equal share of the epoch's ``size``.

    The few long batches of a heavy tail take much of an epoch's time, so they must not be missed.
    """

    def __init__(self, epoch: Batches, count: int, size: Callable[[np.ndarray], int]) -> None:
        epoch = sorted(epoch, key=padded_size)
        sizes = np.array([size(batch) for batch in epoch])
        share = sizes.sum() / count
        places = sizes.cumsum().searchsorted((np.arange(count) + 0.5) * share)
        self.batches = [epoch[place] for place in places]
        self.weights = share / sizes[places]


def epoch_of(spec: str, frames: np.ndarray, items: int) -> Batches:
    return [frames[batch] for batch in batching.create(spec, frames, batch_size=items).plan(0)]


class Bench:
    def __init__(self, model: nn.Module, width: int, device: torch.device) -> None:
        self.model, self.width, self.device = model.to(device), width, device

    def step(self, way: Way, lengths: np.ndarray) -> Callable[[], None]:
        """A training step, on inputs that need a gradient as they do behind a front end."""
        self.model.zero_grad()
        shape = len(lengths), int(lengths.max()), self.width
        batch = torch.randn(shape, device=self.device, requires_grad=True)
        gradient = torch.randn(shape, device=self.device)
        return lambda: way(batch, torch.from_numpy(lengths)).backward(gradient)

    def seconds(self, way: Way, lengths: np.ndarray) -> float:
        step = self.step(way, lengths)
        start = self.now()
        step()
        return self.now() - start

    def now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        elif torch.get_num_threads() == 1:
            return time.process_time()  # which other programs disturb less
        return time.perf_counter()

    def race(self, ways: list[tuple[Way, Sample]]) -> list[float]:
        """Each way's estimated seconds for its epoch."""
        turns = []
        for number, (way, sample) in enumerate(ways):
            self.seconds(way, np.array([7, 7, 300]))  # the first call loads code
            count = len(sample.batches)
            turns += [((place + 0.5) / count, number, place) for place in range(count)]
        totals = [0.0] * len(ways)
        for _, number, place in sorted(turns):
            way, sample = ways[number]
            totals[number] += sample.weights[place] * self.seconds(way, sample.batches[place])
        return totals

    def peak_megabytes(self, way: Way, lengths: np.ndarray) -> float:
        """Beyond the weights and the inputs."""
        step = self.step(way, lengths)
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            step()
            return (torch.cuda.max_memory_allocated() - before) / 1e6
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            step()
        events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
        events.sort(key=lambda event: event.start_ns())
        return np.cumsum([event.nbytes() for event in events]).max() / 1e6


def benches(arguments: argparse.Namespace) -> Iterator[tuple[str, Bench, Way]]:
    for name in arguments.model:
        model = MODELS[name](arguments.width, arguments.blocks)
        ours = partial(run_by_length, model, call_cost=arguments.call_cost)
        yield name, Bench(model, arguments.width, arguments.device), ours


def speech_rows(arguments: argparse.Namespace, tables: dict[str, np.ndarray]) -> Iterator[list]:
    cases = itertools.product(benches(arguments), tables.items(), arguments.items)
    for (name, bench, ours), (table, frames), items in cases:
        random = epoch_of("random", frames, items)
        grouped = Sample(epoch_of("auto", frames, items), arguments.batches, np.sum)
        by_length = Sample(random, arguments.batches, np.sum)
        padded = Sample(random, max(1, arguments.batches // 4), padded_size)  # slow, and far behind
        auto, *others = bench.race(
            [(bench.model, grouped), (bench.model, padded), (ours, by_length)]
        )
        ratios = [seconds / auto for seconds in others]
        peaks = [bench.peak_megabytes(way, padded.batches[-1]) for way in (bench.model, ours)]
        yield [name, table, items, *(f"{x:.2f}" for x in ratios), *(f"{x:,.0f}" for x in peaks)]


def small_rows(arguments: argparse.Namespace, frames: np.ndarray) -> Iterator[list]:
    random = np.random.RandomState(0)
    cases: dict[str, Callable[[], np.ndarray]] = {
        "16 like lengths": lambda: random.randint(95, 101, 16),
        "16 within a third": lambda: random.randint(70, 101, 16),
        "32 words": lambda: random.randint(5, 25, 32),
        "4 words": lambda: random.randint(5, 25, 4),
        "4 utterances": lambda: random.choice(frames, 4),
        "2 utterances": lambda: random.choice(frames, 2),
        "1 utterance": lambda: random.choice(frames, 1),
    }
    for (name, bench, ours), case in itertools.product(benches(arguments), cases):
        seconds = {bench.model: 0.0, ours: 0.0}
        for number in range(arguments.batches):
            lengths = cases[case]()
            # Both ways get the same batch, so both get its kernels ready made.
            ways = list(seconds)[:: 1 if number % 2 else -1]
            rounds = [[bench.seconds(way, lengths) for way in ways] for _ in range(2)]
            for way, best in zip(ways, np.min(rounds, axis=0), strict=True):
                seconds[way] += best
        yield [name, case, f"{seconds[ours] / seconds[bench.model]:.2f}"]


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="corpora or tables of seconds")
    parser.add_argument("--device", type=torch.device, default="cpu", help="such as cuda")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--model", choices=MODELS, nargs="+", default=["Conformer"])
    parser.add_argument("--width", type=int, default=144)
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--items", type=int, nargs="+", default=[32], help="in a batch")
    parser.add_argument("--batches", type=int, default=8, help="how many to time in each case")
    parser.add_argument("--call-cost", type=float, help="in frames, in place of the default")
    parser.add_argument("--small-cases", action="store_true", help="those where groups gain least")
    arguments = parser.parse_args(words)
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a build of PyTorch for it")

    torch.manual_seed(0)
    torch.set_num_threads(arguments.threads)
    tables = {
        name: np.ceil(np.multiply(seconds, FRAMES_PER_SECOND)).astype(int)
        for name, seconds in read_tables(arguments.tables).items()
    }
    if arguments.small_cases:
        rows = small_rows(arguments, next(iter(tables.values())))
        print_table("Where the plain call takes 1", ["Model", "Batch", "By length"], rows)
    else:
        header = ["Model", "Corpus", "Items", "Random, padded", "Random, by length"]
        header += ["MB, padded", "MB, by length"]
        print_table("Where auto's padded batches take 1", header, speech_rows(arguments, tables))


if __name__ == "__main__":
    main()
