"""The arguments of ``compare`` that predict an epoch's time."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

from ..corpora.errors import shown

_PREFIXES = {"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_PREFIXES |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}
_BYTES = {prefix + "B": size for prefix, size in _PREFIXES.items()}
_BITS = {prefix + bit: size / 8 for prefix, size in _PREFIXES.items() for bit in ("bit", "b")}
_RATES = {unit + per: size for unit, size in (_BYTES | _BITS).items() for per in ("/s", "ps")}
_TIMES = {"s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
_NETWORK = ("gradient_size", "bandwidth", "latency", "all_reduce", "overlap")


def _quantity(units: dict[str, Any], example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        found = re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?) *(\S*)", text.strip())
        if found and (not found[2] or found[2] in units):
            value = float(found[1]) * units.get(found[2], 1)
            if value < math.inf:
                return value
        raise argparse.ArgumentTypeError(f"must be like {example}, got {shown(text)}")

    return parse


def add_time_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``--cost-model`` and the flags that describe a network."""
    about = "With --world-size the time is simulated. Bare numbers are in bytes and seconds."
    add = parser.add_argument_group("predicted time", about).add_argument
    add("--cost-model", metavar="FILE", help="what batching.timing.CostModel.save wrote")
    for flag, metavar, units, what, example in (
        ("--gradient-size", "SIZE", _BYTES, "what the ranks exchange in a step", "400MB"),
        ("--bandwidth", "RATE", _RATES, "of each rank's link", "10Gbit/s or 1.25GB/s"),
        ("--latency", "TIME", _TIMES, "of one message (default: 0)", "50us"),
        ("--overlap", "SHARE", {}, "of a step that can hide the exchange (default: 0)", "0.5"),
    ):
        add(
            flag,
            type=_quantity(units, example),
            metavar=metavar,
            help=f"{what}; for example {example}",
        )
    add("--all-reduce", choices=("ring", "halving"), help="the algorithm (default: ring)")


def time_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those flags as keywords of `compare`. A flag that would do nothing is an error."""
    given = [name for name in _NETWORK if getattr(args, name) is not None]
    needs = {
        "--cost-model": args.cost_model is None,
        "--world-size above 1": args.world_size == 1,
        "--gradient-size": args.gradient_size is None,
        "a --bandwidth above 0": not args.bandwidth,
    }
    if given and any(needs.values()):
        lacking = " and ".join(need for need, lacks in needs.items() if lacks)
        raise ValueError(f"--{given[0].replace('_', '-')} also needs {lacking}")
    if args.cost_model is None:
        return {}
    from ..timing import AllReduce, CostModel

    options: dict[str, Any] = {"cost_model": CostModel.load(args.cost_model)}
    if given:
        rest = args.latency or 0, args.all_reduce or "ring", args.overlap or 0
        options["all_reduce"] = AllReduce(args.gradient_size, args.bandwidth, *rest)
    return options
