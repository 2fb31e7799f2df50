"""How far the batching matters on three networks. Every figure is simulated.

    python -m benchmarks.networks tables/chime4.tsv [--cost-model FILE]

The default step is an assumption, of about a large speech model on a data-centre GPU: 20 ms, and
0.5 ms for each padded second. The table is repeated, so that 1,024 ranks still have many steps.
"""

from __future__ import annotations

import argparse

import numpy as np

import batching
from batching.timing import AllReduce, CostModel, predict_epoch

# Bytes a second and seconds a message, as round figures for each kind of network.
NETWORKS = {
    "Ethernet": (25e9 / 8, 30e-6),
    "InfiniBand": (200e9 / 8, 2e-6),
    "Optical": (800e9 / 8, 0.5e-6),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", help="a corpus or a table of seconds")
    parser.add_argument("--cost-model", help="a file that CostModel.save wrote")
    parser.add_argument("--gradient-bytes", type=float, default=480e6)
    parser.add_argument("--algorithm", default="ring")
    parser.add_argument("--overlap", type=float, default=0.0)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--utterances", type=int, default=1 << 20)
    arguments = parser.parse_args()
    path = arguments.cost_model
    model = CostModel.load(path) if path else CostModel(fixed=0.02, per_padded=0.0005)
    lengths = np.resize(batching.read_corpus(arguments.lengths).lengths, arguments.utterances)
    print(f"Simulated seconds an epoch of {lengths.sum() / 3600:,.0f} h\n")
    print("| Ranks | Network | `random` | `alternated` | Saved | All-reduce | Unbalanced |")
    print("|---|---|---|---|---|---|---|")
    for ranks in 1, 8, 64, 1024:
        options = {"batch_size": arguments.batch_size, "world_size": ranks}
        unbalanced = {"using": [batching.Steps(balance=False)], **options}
        samplers = [
            batching.RandomBatchSampler(lengths, **unbalanced),
            batching.AlternatedBatchSampler(lengths, **options),
            batching.AlternatedBatchSampler(lengths, **unbalanced),
        ]
        for name, link in NETWORKS.items():
            exchange = AllReduce(
                arguments.gradient_bytes, *link, arguments.algorithm, arguments.overlap
            )
            random, ours, turns = (
                predict_epoch(model, lengths, sampler, all_reduce=exchange) for sampler in samplers
            )
            print(
                f"| {ranks:,} | {name if ranks > 1 else 'none'} | {random.seconds:,.1f} "
                f"| {ours.seconds:,.1f} | {1 - ours.seconds / random.seconds:.0%} "
                f"| {ours.all_reduce / ours.seconds:.0%} | {turns.seconds:,.1f} |"
            )
            if ranks == 1:
                break


if __name__ == "__main__":
    main()
