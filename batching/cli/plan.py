"""``batching plan``."""

from __future__ import annotations

import argparse

from ..report.batch_files import batch_lines
from ..report.build import DEFAULT_BATCH_SIZE
from ..strategies.registry import create
from .limits import SPEC_HELP, add_limit_arguments, sampler_options, whole_number
from .output import tell, tell_source, write
from .source import read_source

SUMMARY = "write an epoch's batches, one JSON list of ids a line"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that pick an epoch and a rank."""
    add = parser.add_argument
    add("--strategy", required=True, metavar="SPEC", help=SPEC_HELP)
    add("--epoch", type=whole_number(0), default=0, metavar="N", help="which epoch (default: 0)")
    add(
        "--rank",
        type=whole_number(0),
        metavar="N",
        help="only this rank's batches (default: all, step by step and rank by rank)",
    )
    add_limit_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Read the corpus and write its batches."""
    if (args.rank or 0) >= args.world_size:
        raise ValueError(f"--rank {args.rank} must be below --world-size {args.world_size}")
    corpus = read_source(args)
    options = sampler_options(args, corpus)
    if unlimited := args.batch_size is None and args.budget is None:
        options["batch_size"] = DEFAULT_BATCH_SIZE
    sampler = create(args.strategy, corpus.lengths, rank=args.rank or 0, **options)
    plan = sampler.plan(args.epoch, all_ranks=args.rank is None)
    tell_source(corpus)
    if unlimited:
        tell(f"No --batch-size or --budget given: batches hold {DEFAULT_BATCH_SIZE} items.")
    write(batch_lines(plan, corpus.ids))
