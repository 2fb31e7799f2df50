"""``batching compare``."""

from __future__ import annotations

import argparse
import json
import os

from ..report import compare
from ..report.build import DEFAULT_EPOCHS, DEFAULT_SAMPLE, DEFAULT_STRATEGIES
from .limits import SPEC_HELP, add_limit_arguments, sampler_options, whole
from .output import tell_source, write
from .source import read_source

SUMMARY = "compare the strategies' padding, randomness and steps on a corpus"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags for rows and for output."""
    add = parser.add_argument_group("rows").add_argument
    add(
        "--strategy",
        action="append",
        metavar="SPEC",
        help=f"{SPEC_HELP}; repeat it for more rows (default: all five)",
    )
    add(
        "--batches",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a row for another tool's batches, in the format of `batching plan`; "
        "files of the same NAME are its epochs",
    )
    add(
        "--epochs",
        type=whole(1),
        default=DEFAULT_EPOCHS,
        metavar="N",
        help="how many to measure (default: %(default)s)",
    )
    add(
        "--sample",
        type=whole(1),
        default=DEFAULT_SAMPLE,
        metavar="N",
        help="judge a larger corpus by this many items (default: %(default)s)",
    )
    add_limit_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of the table")


def run(args: argparse.Namespace) -> None:
    """Read the corpus, compare, and write what was asked for."""
    batches = _named_files(args.batches)
    corpus = read_source(args)
    comparison = compare(
        corpus,
        args.strategy or DEFAULT_STRATEGIES,
        batches=batches,
        epochs=args.epochs,
        sample=args.sample,
        **sampler_options(args, corpus),
    )
    if args.json:
        tell_source(corpus)
        write([json.dumps(comparison.as_dict(), indent=2, allow_nan=False), "\n"])
    else:
        write([str(comparison), "\n"])


def _named_files(arguments: list[str]) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not (name and path) or os.path.exists(argument):
            name = path = argument
        files.setdefault(name, []).append(path)
    return files
