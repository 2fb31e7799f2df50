"""Padding against repeat rate, broken promises, time and memory: ours beside the real peers.

python -m benchmarks.peers tables/*.tsv --cache path/to/cache --plot docs/images/peers.svg
"""

from __future__ import annotations

import argparse
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

import batching
from batching._files import atomic_path

from .rivals import PEERS, Epochs, Peer
from .sweep import LIMITS, Point, judge, repeat_rate_at, sweep
from .tables import print_table, read_tables

TARGETS = (0.02, 0.05, 0.10)
Curves = dict[str, list[Point]]
Cases = dict[tuple[str, str], Curves]  # by table and limit


def ours(spec: str, lengths: list[float], **limit: float) -> Epochs:
    return batching.create(spec, lengths, **limit).plan


def our_curves(lengths: list[float], limit: dict, bin_sizes: list[float]) -> Curves:
    def curve(spec: str, settings: list[float]) -> list[Point]:
        return [
            judge(lengths, ours(f"{spec}={value}", lengths, **limit), value, limit.get("budget"))
            for value in settings
        ]

    return {
        "auto": curve("auto:max_padding", [0.15, 0.10, 0.07, 0.05, 0.03, 0.02]),
        "alternated": curve("alternated:bin_size", bin_sizes),
    }


def peers_for(limit: dict) -> list[Peer]:
    return [peer for peer in PEERS if peer.has_budget or "budget" not in limit]


def report_trade(cases: Cases) -> None:
    rows = []
    for (table, limit), curves in cases.items():
        for point in (p for p in reversed(curves["auto"]) if p.setting in TARGETS):
            rates = {p.name: repeat_rate_at(curves.get(p.name, []), point.padding) for p in PEERS}
            best = min((rate for rate in rates.values() if rate), default=None)
            rows.append(
                [table, limit, f"{100 * point.setting:g}", f"{100 * point.padding:.2f}"]
                + [
                    "" if r is None else f"{100 * r:.2f}"
                    for r in (point.repeat_rate, *rates.values())
                ]
                + [f"{point.repeat_rate / best:.2f}" if best else ""]
            )
    header = ["Corpus", "Limit", "`max_padding`", "Padding", "Auto", *(p.name for p in PEERS)]
    print_table("Repeat rate in % at equal padding", [*header, "Auto / best peer"], rows)


def report_promises(cases: Cases) -> None:
    rows = []
    for name in next(iter(cases.values())):
        points = [point for curves in cases.values() for point in curves.get(name, [])]
        budgeted = [
            p
            for (_, limit), c in cases.items()
            if "budget" in LIMITS[limit]
            for p in c.get(name, [])
        ]
        rows.append(
            [
                name,
                len(points),
                f"{max(p.largest for p in budgeted):.0f} s" if budgeted else "no budget",
                f"{100 * max(p.over_budget for p in budgeted):.1f} %" if budgeted else "",
                max(point.missing for point in points),
                max(point.repeated for point in points),
                sum(len(set(point.counts)) > 1 for point in points),
            ]
        )
    header = ["Sampler", "Runs", "Largest batch", "Batches over 200 s", "Items missing"]
    header += ["Items doubled", "Runs whose batch count varied"]
    print_table("The worst of all runs", header, rows)


def report_agreement(cases: Cases) -> None:
    rows = []
    for (table, limit), curves in cases.items():
        pairs = list(zip(curves["alternated"], curves["RETURNN"], strict=True))
        row = [table, limit, len(pairs)]
        for figure in "padding", "repeat_rate":
            ratios = [getattr(a, figure) / getattr(b, figure) for a, b in pairs]
            row.append(f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")
        rows.append(row)
    header = ["Corpus", "Limit", "Bin sizes", "Padding", "Repeat rate"]
    print_table("Our alternated sort / RETURNN's laplace: median (range)", header, rows)


def report_cost(lengths: list[float], count: int, rounds: int) -> None:
    """Construction and one pass. Memory is traced in a pass of its own, since that is slow."""
    many = np.random.RandomState(0).choice(lengths, count).tolist()
    cells: dict[str, list[str]] = {}
    for limit in LIMITS.values():
        builders = {name: partial(ours, name, **limit) for name in ("auto", "alternated")}
        builders |= {p.name: partial(_usual, p, **limit) for p in peers_for(limit)}
        seconds = dict.fromkeys(builders, float("inf"))
        for build in builders.values():
            _one_pass(build, many[:10_000])  # imports
        for _ in range(rounds):
            for name, build in builders.items():
                start = time.perf_counter()
                _one_pass(build, many)
                seconds[name] = min(seconds[name], time.perf_counter() - start)
        for name, build in builders.items():
            tracemalloc.start()
            _one_pass(build, many)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            cells.setdefault(name, []).extend([f"{seconds[name]:.3f}", f"{peak / count:.0f}"])
    header = [f"{what}, {limit}" for limit in LIMITS for what in ("Seconds", "Bytes an item")]
    rows = [[name, *row, "", ""][: len(header) + 1] for name, row in cells.items()]
    print_table(f"Time and peak memory for {count:,} lengths", ["Sampler", *header], rows)


def _usual(peer: Peer, lengths: list[float], **limit: float) -> Epochs:
    return peer.build(lengths, peer.usual, **limit)


def _one_pass(build: Callable[[list[float]], Epochs], lengths: list[float]) -> None:
    deque(build(lengths)(0), maxlen=0)


def plot(cases: Cases, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    tables = len(cases) // len(LIMITS)
    figure = Figure(figsize=(3.6 * tables, 6.4), layout="constrained")
    panels = figure.subplots(len(LIMITS), tables, squeeze=False, sharex=True)
    names = list(next(iter(cases.values())))
    for axes, ((table, limit), curves) in zip(panels.T.flat, cases.items(), strict=True):
        for name, points in curves.items():
            shown = [(100 * p.padding, 100 * p.repeat_rate) for p in points if p.padding < 0.3]
            style = {"lw": 2.5, "zorder": 3} if name == "auto" else {"lw": 1}
            label = f"batching: {name}" if name.islower() else name
            axes.loglog(
                *zip(*shown, strict=True), ".-", color=f"C{names.index(name)}", label=label, **style
            )
        axes.set(title=f"{table}, {limit}", xlim=(1.4, 20))
        axes.set_xticks([2, 5, 10, 20], ["2", "5", "10", "20"])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.grid(alpha=0.3)
    figure.supxlabel("Padding (%)")
    figure.supylabel("Repeat rate (%), lower is better")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path) as scratch, rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(scratch, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path, help="corpora with lengths in seconds")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peers' sweeps")
    parser.add_argument("--plot", type=Path, help="an image file to write")
    parser.add_argument("--only", choices=["quality", "cost"], help="run one half")
    parser.add_argument("--count", type=int, default=200_000, help="lengths to time")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts")
    args = parser.parse_args()
    tables = read_tables(args.tables)
    print(", ".join(f"{peer.name} {version(peer.name.lower())}" for peer in PEERS))
    if args.only != "cost":
        cases: Cases = {}
        for table, lengths in tables.items():
            for name, limit in LIMITS.items():
                theirs = {p.name: sweep(p, lengths, limit, args.cache) for p in peers_for(limit)}
                bin_sizes = [point.setting for point in theirs["RETURNN"]]
                cases[table, name] = our_curves(lengths, limit, bin_sizes) | theirs
        report_trade(cases)
        report_promises(cases)
        report_agreement(cases)
        if args.plot:
            plot(cases, args.plot)
    if args.only != "quality":
        report_cost([x for lengths in tables.values() for x in lengths], args.count, args.rounds)


if __name__ == "__main__":
    main()
