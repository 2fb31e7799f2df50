"""Fits the prices by which run_rnn chooses its path on a CPU, in batching/torch/rnn/costs.py.

    python -m benchmarks.rnn_costs    # about a minute

It times every path on random layers and batches, and prints the prices. It also says how much
slower the chosen paths are than the quickest ones, under the present prices and the new ones.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from scipy.optimize import nnls
from torch import nn

from batching.collate.packed_order import PackedOrder
from batching.torch import run_rnn
from batching.torch.rnn import costs, run
from batching.torch.rnn.costs import Path, Sizes, Work, estimate

# So that no case takes long: in a forward pass, and in the stock kernel's backward pass.
MOST_PRODUCTS = 2_500_000_000
MOST_FRESH_UNITS = 40_000_000
ROUNDS = 3


class Case(NamedTuple):
    """One layer on one batch: each path's work, and microseconds for a layer and direction."""

    backward: bool
    work: dict[Path, Work]
    times: dict[Path, float]


def random_calls(random: np.random.RandomState) -> Iterator[tuple[nn.RNNBase, np.ndarray]]:
    while True:
        kind = (nn.LSTM, nn.LSTM, nn.GRU)[random.choice(3)]
        units = int(random.choice([16, 32, 64, 128, 256, 512]))
        features = int(units * random.choice([0.5, 1, 2]))
        options = {"num_layers": random.randint(1, 3), "bidirectional": random.rand() < 0.6}
        mean = random.choice([2, 4, 10, 30, 100, 250])
        items = random.choice([2, 4, 8, 16, 32, 128, 512])
        lengths = np.ceil(mean * random.lognormal(0, random.choice([0.1, 0.4, 0.9]), items))
        rnn = kind(features, units, **options)
        weights = sum(each.numel() for each in rnn.parameters())
        if weights * lengths.sum() < MOST_PRODUCTS and lengths.min() < lengths.max():
            yield rnn, lengths.astype(int)


def measure(rnn: nn.RNNBase, lengths: np.ndarray, backward: bool) -> Case:
    order, sizes = PackedOrder.of_lengths(lengths), Sizes.of(rnn, backward)
    choices = list(Path) if isinstance(rnn, nn.LSTM) else [Path.KERNEL, Path.SCAN]
    if backward and sizes.work(Path.KERNEL, order).fresh > MOST_FRESH_UNITS:
        choices.remove(Path.KERNEL)
    items = [torch.randn(length, rnn.input_size) for length in lengths]
    packed = nn.utils.rnn.pack_sequence(items, enforce_sorted=False)
    packed.data.requires_grad_()
    times = dict.fromkeys(choices, np.inf)
    for _, path in itertools.product(range(ROUNDS), choices):
        forced = mock.patch.object(run, "quickest_path", lambda *_, path=path: path)
        with forced, torch.set_grad_enabled(backward):
            start = time.process_time()
            outputs = run_rnn(rnn, packed).data
            if backward:
                outputs.backward(outputs.detach())
            seconds = time.process_time() - start
        times[path] = min(times[path], 1e6 * seconds / (rnn.num_layers * sizes.directions))
    return Case(backward, {path: sizes.work(path, order) for path in choices}, times)


def fit(cases: list[Case], path: Path, backward: bool) -> Work:
    """The prices with the least relative error."""
    own = [case for case in cases if case.backward == backward and path in case.times]
    work = np.array([np.divide(case.work[path], case.times[path]) for case in own])
    scale = np.maximum(work.max(axis=0), 1e-30)
    prices = nnls(work / scale, np.ones(len(own)))[0] / scale
    return Work(*(float(f"{price:.2g}") for price in prices))


def losses(cases: list[Case], prices: dict[tuple[Path, bool], Work]) -> str:
    against_best, against_kernel = [], []
    for backward, work, times in cases:
        chosen = min(times, key=lambda path: estimate(path, work[path], prices[path, backward]))
        against_best.append(times[chosen] / min(times.values()))
        against_kernel.append(times[chosen] / times.get(Path.KERNEL, np.inf))
    return (
        f"{np.mean(against_best):.2f} times the quickest path on average, at most "
        f"{max(against_best):.2f}; at most {max(against_kernel):.2f} times the stock kernel"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=90)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    calls = itertools.islice(random_calls(np.random.RandomState(arguments.seed)), arguments.cases)
    cases = [measure(*call, backward) for call in calls for backward in (False, True)]
    prices = {key: fit(cases, *key) for key in itertools.product(Path, (False, True))}
    for (path, backward), own in prices.items():
        print(f"({path}, {backward}): Work({', '.join(f'{price:g}' for price in own)}),")
    print("Present prices:", losses(cases, costs.PRICES))
    print("These prices:", losses(cases, prices))


if __name__ == "__main__":
    main()
