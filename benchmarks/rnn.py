"""The time of a recurrent layer on random batches through run_rnn, beside the usual ways.

    python -m benchmarks.rnn tables/*.tsv
    python -m benchmarks.rnn tables/chime4.tsv --small-cases    # words, like lengths, inference

Two bidirectional layers, forward and backward. Times are for each real frame. The ways take turns
batch by batch, and each batch counts with its best round.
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
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import batching
from batching.torch import run_rnn
from benchmarks.tables import print_table, read_tables

FRAMES_PER_SECOND = 25
FEATURES = 160
LAYERS = 2
KINDS = {"LSTM": nn.LSTM, "GRU": nn.GRU}

# From a padded batch and its lengths to the outputs.
Way = Callable[[Tensor, Tensor], Tensor]


def padded(rnn: nn.Module, batch: Tensor, lengths: Tensor) -> Tensor:
    """Not exact: the backward direction reads the padding."""
    return rnn(batch)[0]


def packed_sequence(rnn: nn.Module, batch: Tensor, lengths: Tensor) -> Tensor:
    outputs, _ = rnn(pack_padded_sequence(batch, lengths, True, enforce_sorted=False))
    return pad_packed_sequence(outputs, batch_first=True)[0]


def with_state(rnn: nn.Module, batch: Tensor, lengths: Tensor) -> Tensor:
    return run_rnn(rnn, batch, lengths, return_state=True)[0]


def mirrored(layers: nn.ModuleList, batch: Tensor, lengths: Tensor) -> Tensor:
    """Exact: two one-way layers, of which one reads each item reversed within its length."""
    items, width, _ = batch.shape
    times = torch.arange(width)
    ends = lengths[:, None]
    flipped = torch.where(times < ends, ends - 1 - times, times)
    places = (flipped + width * torch.arange(items)[:, None]).flatten().to(batch.device)

    def reverse(values: Tensor) -> Tensor:
        return values.flatten(0, 1).index_select(0, places).view(items, width, -1)

    for onward, backward in zip(layers[::2], layers[1::2], strict=True):
        batch = torch.cat([onward(batch)[0], reverse(backward(reverse(batch))[0])], dim=2)
    return batch


def typical_batches(sampler: batching.BatchSampler, count: int) -> list[np.ndarray]:
    """The lengths of some batches of an epoch, at even quantiles of their padded size."""
    batches = [sampler.lengths[batch].astype(int) for batch in sampler.plan(0)]
    batches.sort(key=lambda lengths: len(lengths) * lengths.max())
    return [batches[(2 * n + 1) * len(batches) // (2 * count)] for n in range(count)]


def seconds_for(way: Way, lengths: np.ndarray, features: int, device: torch.device) -> float:
    batch = torch.randn(len(lengths), lengths.max(), features, device=device, requires_grad=True)
    sizes = torch.from_numpy(lengths)
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    outputs = way(batch, sizes)
    if outputs.requires_grad:
        outputs.backward(outputs.detach())
    wait()
    return time.perf_counter() - start


def race(
    ways: dict[str, tuple[Way, list[np.ndarray]]], features: int, rounds: int, device: torch.device
) -> dict[str, float]:
    """Each way's seconds for a real frame."""
    count = len(next(iter(ways.values()))[1])
    best = {name: np.full(count, np.inf) for name in ways}
    for turn, number in itertools.product(range(rounds), range(count)):
        # What ran just before decides what the allocator holds, so vary the order.
        for name in np.random.RandomState([turn, number]).permutation(list(ways)):
            way, batches = ways[name]
            seconds = seconds_for(way, batches[number], features, device)
            best[name][number] = min(best[name][number], seconds)
    return {name: best[name].sum() / np.concatenate(ways[name][1]).sum() for name in ways}


def speech_rows(arguments: argparse.Namespace, tables: dict[str, np.ndarray]) -> Iterator[list]:
    cases = itertools.product(arguments.threads, arguments.layer, tables, arguments.items)
    for threads, kind, table, items in cases:
        torch.set_num_threads(threads)
        make = partial(KINDS[kind], hidden_size=arguments.hidden, batch_first=True)
        rnn = make(FEATURES, num_layers=LAYERS, bidirectional=True).to(arguments.device)
        widths = [FEATURES] * 2 + [2 * arguments.hidden] * (2 * LAYERS - 2)
        one_way = nn.ModuleList(map(make, widths)).to(arguments.device)
        random, auto = (
            typical_batches(
                batching.create(spec, tables[table], batch_size=items), arguments.batches
            )
            for spec in ("random", "auto")
        )
        ways = {
            "padded": (partial(padded, rnn), random),
            "mirrored": (partial(mirrored, one_way), random),
            "packed": (partial(packed_sequence, rnn), random),
            "auto": (partial(padded, rnn), auto),
            "ours": (partial(run_rnn, rnn), random),
        }
        times = race(ways, FEATURES, arguments.rounds, arguments.device)
        ratios = [times[name] / times["padded"] for name in list(ways)[1:]]
        ratios += [times["ours"] / times["auto"], times["ours"] / times["packed"]]
        yield [threads, kind, table, items, *(f"{ratio:.2f}" for ratio in ratios)]


def small_rows(arguments: argparse.Namespace, frames: np.ndarray) -> Iterator[list]:
    random = np.random.RandomState(0)

    def words(count: int) -> np.ndarray:
        return 1 + random.poisson(3.5, count)

    # The lengths, the features, the hidden units, and the rounds that settle the time.
    cases = {
        "512 words": (words(512), 32, 32, 20),
        "32 words": (words(32), 32, 32, 100),
        "64 sentences": (random.randint(5, 40, 64), FEATURES, arguments.hidden, 8),
        "16 like lengths": (random.randint(95, 101, 16), FEATURES, arguments.hidden, 5),
        "8 utterances": (random.choice(frames, 8), FEATURES, arguments.hidden, 5),
        "1 utterance": (np.array([int(np.median(frames))]), FEATURES, arguments.hidden, 15),
    }
    for threads, name in itertools.product(arguments.threads, cases):
        torch.set_num_threads(threads)
        lengths, features, hidden, rounds = cases[name]
        row = [threads, name]
        for training, kind in itertools.product((True, False), KINDS):
            rnn = KINDS[kind](features, hidden, LAYERS, batch_first=True, bidirectional=True)
            rnn.to(arguments.device).train(training)
            ours = [run_rnn, with_state] if kind == "LSTM" else [run_rnn]
            ways = {
                way.__name__: (partial(way, rnn), [lengths]) for way in [packed_sequence, *ours]
            }
            with torch.set_grad_enabled(training):
                times = race(ways, features, rounds * arguments.rounds, arguments.device)
            row += [f"{times[way.__name__] / times['packed_sequence']:.2f}" for way in ours]
        yield row


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="corpora or tables of seconds")
    parser.add_argument("--device", type=torch.device, default="cpu", help="such as cuda")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--items", type=int, nargs="+", default=[8, 32], help="in a batch")
    parser.add_argument("--layer", choices=KINDS, nargs="+", default=list(KINDS))
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--batches", type=int, default=4, help="how many to time in each case")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--small-cases", action="store_true", help="those where rows gain least")
    arguments = parser.parse_args(words)
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a build of PyTorch for it")

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # gradients that fade through padding are slow otherwise
    tables = {
        name: np.ceil(np.multiply(seconds, FRAMES_PER_SECOND)).astype(int)
        for name, seconds in read_tables(arguments.tables).items()
    }
    if arguments.small_cases:
        header = ["Threads", "Batch"]
        for use in "Training", "Inference":
            header += [f"{use}: LSTM", "with its state", "GRU"]
        rows = small_rows(arguments, next(iter(tables.values())))
        print_table("run_rnn, where a PackedSequence takes 1", header, rows)
    else:
        header = ["Threads", "Layer", "Corpus", "Items", "Mirrored", "PackedSequence", "Auto"]
        header += ["run_rnn", "Against auto", "Against PackedSequence"]
        print_table("Where padded random batches take 1", header, speech_rows(arguments, tables))


if __name__ == "__main__":
    main()
