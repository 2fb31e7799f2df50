"""The arguments that say how to batch, shared by ``compare`` and ``plan``."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.cost import Budget
from ..corpora import Corpus
from ..corpora.errors import shown
from ..report.build import DEFAULT_BATCH_SIZE
from ..strategies.registry import SAMPLERS

SPEC_HELP = f"{', '.join(SAMPLERS)}; with options as in alternated:bins=12"


def whole_number(least: int) -> Callable[[str], int]:
    """An argument's type: a whole number of at least ``least``."""

    def parse(text: str) -> int:
        try:
            if least <= int(text) < 1 << 63:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be a whole number from {least}, got {shown(text)}")

    return parse


def positive(text: str) -> float:
    """An argument's type: a finite number above 0."""
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number above 0, got {shown(text)}")


def add_limit_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that every sampler takes."""
    add = parser.add_argument_group("batches").add_argument
    add(
        "--batch-size",
        type=whole_number(1),
        metavar="N",
        help=f"the most items in a batch (default without --budget: {DEFAULT_BATCH_SIZE})",
    )
    add(
        "--budget",
        type=positive,
        metavar="X",
        help="the most that items times the longest item may be, in the unit of the lengths",
    )
    add("--pad-to-multiple", type=positive, metavar="X", help="round lengths up to multiples of X")
    add("--unpadded", action="store_true", help="a batch costs the sum of its items")
    add("--quadratic", type=positive, metavar="X", help="add length squared over X to each cost")
    add("--world-size", type=whole_number(1), default=1, metavar="N", help="the number of ranks")
    add(
        "--seed", type=whole_number(0), default=0, metavar="N", help="picks the epochs (default: 0)"
    )


def sampler_options(args: argparse.Namespace, corpus: Corpus) -> dict[str, Any]:
    """Those flags as keywords. A budget that is too small is refused in terms of ids and flags."""
    lengths = corpus.lengths
    if args.budget is not None and float(lengths.max()) > args.budget:
        longest = int(lengths.argmax())
        over = int(np.count_nonzero(lengths > np.array([args.budget])))  # compared as float64
        hint = f"; most do, so is the budget in {corpus.unit}?" * (2 * over > len(lengths))
        raise ValueError(
            f"item {shown(corpus.ids[longest])} of length {lengths[longest]:.15g} does not fit "
            f"--budget {args.budget:.15g} even alone ({over:,} of {len(lengths):,} items exceed it"
            f"{hint}): raise --budget to {float(lengths[longest])!r}, or leave such items out "
            f"with --max-length {args.budget:.15g}"
        )
    options = {name: getattr(args, name) for name in ("batch_size", "budget", "world_size", "seed")}
    if args.pad_to_multiple or args.quadratic or args.unpadded:
        budget = Budget(1, args.pad_to_multiple, args.quadratic, padded=not args.unpadded)
        limit, needed = args.budget, float(budget.cost(np.array([lengths.max()], float))[0])
        if limit is None:  # one that only prices the batches, and never ends one
            options["batch_size"] = args.batch_size or DEFAULT_BATCH_SIZE
            limit = math.ceil(needed) * options["batch_size"] + 1
        elif needed > limit:
            raise ValueError(
                f"the longest item costs {needed:.15g} with --pad-to-multiple and --quadratic, "
                f"more than --budget {limit:.15g}: raise that, or lower --max-length"
            )
        options["budget"] = replace(budget, limit=limit)
    return options
