"""The time of recurrent layers on random batches, beside the usual ways.

    python -m benchmarks.rnn tables/*.tsv                    # against auto's padded batches
    python -m benchmarks.rnn tables/*.tsv --show models      # speed_up_rnns on a model that packs
    python -m benchmarks.rnn tables/chime4.tsv --show small  # words, like lengths, inference
    python -m benchmarks.rnn tables/*.tsv --show others      # other exact ways; this one is slow

The tables, --layer, --items and --threads choose a subset. Two bidirectional layers run forward and
backward. Times are for each real frame: CPU time on one thread, and otherwise wall time. The ways
take turns batch by batch, and each batch counts with its best round. With --rounds 1 and many
--batches, the kernels that PyTorch builds for new shapes count too.
"""

from __future__ import annotations

import argparse
import copy
import itertools
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import batching
from batching.torch import run_rnn, speed_up_rnns
from benchmarks.tables import print_table, read_tables

FRAMES_PER_SECOND = 25
FEATURES = 160
LAYERS = 2
CLASSES = 32
KINDS = {"LSTM": nn.LSTM, "GRU": nn.GRU}

# From a padded batch and its lengths to the outputs.
Way = Callable[[Tensor, Tensor], Tensor]
Batches = list[np.ndarray]  # the lengths in each
Ways = dict[str, tuple[Way, Batches]]
Tables = dict[str, np.ndarray]


def padded(rnn: nn.Module, batch: Tensor, lengths: Tensor) -> Tensor:
    """Not exact: the backward direction reads the padding."""
    return rnn(batch)[0]


def packed_results(rnn: nn.Module, batch: Tensor, lengths: Tensor, hx: Any = None) -> tuple:
    outputs, final = rnn(pack_padded_sequence(batch, lengths, True, enforce_sorted=False), hx)
    return pad_packed_sequence(outputs, batch_first=True)[0], final


def packed_sequence(rnn: nn.Module, batch: Tensor, lengths: Tensor) -> Tensor:
    return packed_results(rnn, batch, lengths)[0]


def with_states(run: Callable, rnn: nn.RNNBase, batch: Tensor, lengths: Tensor) -> Tensor:
    """From an initial state that needs a gradient, to a final state that gets one."""
    shape = (2 * LAYERS, len(batch), rnn.hidden_size)
    hidden = torch.full(shape, 0.1, device=batch.device, requires_grad=True)
    hx = (hidden, hidden) if isinstance(rnn, nn.LSTM) else hidden
    outputs, final = run(rnn, batch, lengths, hx=hx)
    if outputs.requires_grad:
        parts = [outputs, *final] if isinstance(rnn, nn.LSTM) else [outputs, final]
        torch.autograd.backward(parts, [part.detach() for part in parts])
    return outputs.detach()


ours_with_states = partial(with_states, partial(run_rnn, return_state=True))


class PackingModel(nn.Module):
    """A recogniser as most are written."""

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        self.rnn = rnn
        self.output = nn.Linear(2 * rnn.hidden_size, CLASSES)

    def forward(self, batch: Tensor, lengths: Tensor) -> Tensor:
        return self.output(packed_sequence(self.rnn, batch, lengths)).log_softmax(2)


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


def typical_batches(sampler: batching.BatchSampler, count: int) -> Batches:
    """The lengths of some batches of an epoch, at even quantiles of their padded size."""
    batches = [sampler.lengths[batch].astype(int) for batch in sampler.plan(0)]
    batches.sort(key=lambda lengths: len(lengths) * lengths.max())
    return [batches[(2 * n + 1) * len(batches) // (2 * count)] for n in range(count)]


def seconds_for(way: Way, lengths: np.ndarray, features: int, device: torch.device) -> float:
    batch = torch.randn(len(lengths), lengths.max(), features, device=device, requires_grad=True)
    sizes = torch.from_numpy(lengths)
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    is_one_thread = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_one_thread else time.perf_counter
    wait()
    start = clock()
    outputs = way(batch, sizes)
    if outputs.requires_grad:
        outputs.backward(outputs.detach())
    wait()
    return clock() - start


def race(ways: Ways, features: int, rounds: int, device: torch.device) -> dict[str, float]:
    """Each way's seconds for a real frame."""
    count = len(next(iter(ways.values()))[1])
    for way, batches in ways.values():  # a first call imports and builds what it needs
        seconds_for(way, np.minimum(batches[0], 8), features, device)
    best = {name: np.full(count, np.inf) for name in ways}
    for turn, number in itertools.product(range(rounds), range(count)):
        # What ran just before decides what the allocator holds, so vary the order.
        for name in np.random.RandomState([turn, number]).permutation(list(ways)):
            way, batches = ways[name]
            seconds = seconds_for(way, batches[number], features, device)
            best[name][number] = min(best[name][number], seconds)
    return {name: best[name].sum() / np.concatenate(ways[name][1]).sum() for name in ways}


def new_layer(kind: str, features: int, hidden: int, device: torch.device) -> nn.RNNBase:
    return KINDS[kind](features, hidden, LAYERS, batch_first=True, bidirectional=True).to(device)


def against_auto(rnn: nn.RNNBase, random: Batches, auto: Batches) -> Ways:
    return {
        "Auto": (partial(padded, rnn), auto),
        "run_rnn": (partial(run_rnn, rnn), random),
        "With initial and final states": (partial(ours_with_states, rnn), random),
    }


def against_stock_model(rnn: nn.RNNBase, random: Batches, auto: Batches) -> Ways:
    model = PackingModel(rnn).to(next(rnn.parameters()).device)
    return {
        "Stock": (model, random),
        "speed_up_rnns": (speed_up_rnns(copy.deepcopy(model)), random),
    }


def other_ways(rnn: nn.RNNBase, random: Batches, auto: Batches) -> Ways:
    widths = [FEATURES] * 2 + [2 * rnn.hidden_size] * (2 * LAYERS - 2)
    kind = KINDS[rnn.mode]
    one_way = nn.ModuleList(kind(width, rnn.hidden_size, batch_first=True) for width in widths)
    return {
        "Auto": (partial(padded, rnn), auto),
        "Padded": (partial(padded, rnn), random),
        "Mirrored": (partial(mirrored, one_way.to(next(rnn.parameters()).device)), random),
        "PackedSequence": (partial(packed_sequence, rnn), random),
    }


# Each table's title, and its ways, of which the first takes 1.
SPEECH_TABLES = {
    "auto": (
        "Random batches, where the stock layer on auto's padded batches takes 1",
        against_auto,
    ),
    "models": ("A model that packs its sequences, where its stock time is 1", against_stock_model),
    "others": ("The stock layer on random batches, where auto's batches take 1", other_ways),
}


def print_speech_table(name: str, arguments: argparse.Namespace, tables: Tables) -> None:
    title, ways_for = SPEECH_TABLES[name]
    rows = []
    cases = itertools.product(arguments.threads, arguments.layer, tables, arguments.items)
    for threads, kind, table, items in cases:
        torch.set_num_threads(threads)
        samplers = (batching.create(s, tables[table], batch_size=items) for s in ("random", "auto"))
        random, auto = (typical_batches(sampler, arguments.batches) for sampler in samplers)
        ways = ways_for(new_layer(kind, FEATURES, arguments.hidden, arguments.device), random, auto)
        unit, *times = race(ways, FEATURES, arguments.rounds, arguments.device).values()
        rows.append([threads, kind, table, items, *(f"{each / unit:.2f}" for each in times)])
    print_table(title, ["Threads", "Layer", "Corpus", "Items", *list(ways)[1:]], rows)


def small_rows(arguments: argparse.Namespace, frames: np.ndarray) -> Iterator[list]:
    random = np.random.RandomState(0)

    def words(count: int) -> np.ndarray:
        return 1 + random.poisson(3.5, count)

    # The lengths, the features, the hidden units, and the rounds that settle the time.
    cases = {
        "512 words": (words(512), 32, 32, 6),
        "32 words": (words(32), 32, 32, 20),
        "2 words": (np.array([3, 5]), 32, 32, 30),
        "64 sentences": (random.randint(5, 40, 64), FEATURES, arguments.hidden, 2),
        "16 like lengths": (random.randint(95, 101, 16), FEATURES, arguments.hidden, 1),
        "8 utterances": (random.choice(frames, 8), FEATURES, arguments.hidden, 1),
        "1 utterance": (np.array([int(np.median(frames))]), FEATURES, arguments.hidden, 3),
    }
    for threads, kind, name in itertools.product(arguments.threads, arguments.layer, cases):
        torch.set_num_threads(threads)
        lengths, features, hidden, rounds = cases[name]
        row = [threads, kind, name]
        for training in True, False:
            rnn = new_layer(kind, features, hidden, arguments.device).train(training)
            ways = {
                "stock": partial(packed_sequence, rnn),
                "run_rnn": partial(run_rnn, rnn),
                "stock states": partial(with_states, packed_results, rnn),
                "states": partial(ours_with_states, rnn),
                "sped up": partial(packed_sequence, speed_up_rnns(copy.deepcopy(rnn))),
            }
            on_batch: Ways = {name: (way, [lengths]) for name, way in ways.items()}
            with torch.set_grad_enabled(training):
                times = race(on_batch, features, rounds * arguments.rounds, arguments.device)
            pairs = ("run_rnn", "stock"), ("states", "stock states"), ("sped up", "stock")
            row += [f"{times[ours] / times[stock]:.2f}" for ours, stock in pairs]
        yield row


def print_small_table(arguments: argparse.Namespace, tables: Tables) -> None:
    header = ["Threads", "Layer", "Batch"]
    for use in "Training", "Inference":
        header += [f"{use}: run_rnn", "with states", "speed_up_rnns"]
    rows = small_rows(arguments, next(iter(tables.values())))
    print_table("Where a PackedSequence takes 1", header, rows)


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tables", nargs="+", type=Path, help="corpora or tables of seconds")
    parser.add_argument("--device", type=torch.device, default="cpu", help="such as cuda")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--items", type=int, nargs="+", default=[8, 32], help="in a batch")
    parser.add_argument("--layer", choices=KINDS, nargs="+", default=list(KINDS))
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--batches", type=int, default=4, help="how many to time in each case")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--show", choices=[*SPEECH_TABLES, "small"], nargs="+", default=["auto"])
    arguments = parser.parse_args(words)
    if arguments.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and a build of PyTorch for it")

    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # gradients that fade through padding are slow otherwise
    tables = {
        name: np.ceil(np.multiply(seconds, FRAMES_PER_SECOND)).astype(int)
        for name, seconds in read_tables(arguments.tables).items()
    }
    for name in arguments.show:
        if name == "small":
            print_small_table(arguments, tables)
        else:
            print_speech_table(name, arguments, tables)


if __name__ == "__main__":
    main()
