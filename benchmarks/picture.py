"""Draw the README's picture: the first batches of two samplers, with their padding.

python -m benchmarks.picture docs/images/padding.svg
"""

from __future__ import annotations

import argparse

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import batching

ITEMS, BATCHES = 32, 4
SAMPLERS = {"Random batches": "random", "AutoBatchSampler": "auto"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="the file to write")
    image = parser.parse_args().image
    lengths = batching.read_corpus("chime4").lengths
    figure = Figure(figsize=(9, 2.1), layout="constrained")
    panels = figure.subplots(1, len(SAMPLERS), sharey=True)
    for panel, (title, spec) in zip(panels, SAMPLERS.items(), strict=True):
        sampler = batching.create(spec, lengths, batch_size=ITEMS)
        edges = np.arange(ITEMS + 1) + (ITEMS + 3) * np.arange(BATCHES)[:, None]
        for batch, x in zip(sampler, edges, strict=False):
            longest = np.full(ITEMS, lengths[batch].max())
            padding = panel.stairs(longest, x, fill=True, color="#f5bf73")
            speech = panel.stairs(lengths[batch], x, fill=True, color="#2b6cb0")
        share = batching.measure(lengths, sampler).padding
        panel.set_title(f"{title}: {share:.0%} padding", loc="left")
        panel.set_xticks(edges.mean(axis=1), [f"batch {n + 1}" for n in range(BATCHES)])
        panel.tick_params(axis="x", length=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("seconds")
    panels[1].legend([speech, padding], ["speech", "padding"], ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.hashsalt": "batching"}):  # the same file each time
        figure.savefig(image, metadata={"Date": None})


if __name__ == "__main__":
    main()
