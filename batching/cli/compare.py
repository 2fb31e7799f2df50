"""``batching compare``."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable
from itertools import chain, count

from ..pieces.keep import Keep
from ..report import compare
from ..report.build import DEFAULT_EPOCHS, DEFAULT_SAMPLE, DEFAULT_STRATEGIES
from ..report.comparison import FIGURES
from ..report.summary import base_name
from .limits import SPEC_HELP, add_limit_arguments, sampler_options, whole_number
from .network import add_time_arguments, time_options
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
        help=f"{SPEC_HELP}; repeat it for more rows (default: all that apply)",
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
        type=whole_number(1),
        default=DEFAULT_EPOCHS,
        metavar="N",
        help="how many to measure (default: %(default)s)",
    )
    add(
        "--sample",
        type=whole_number(1),
        default=DEFAULT_SAMPLE,
        metavar="N",
        help="judge a larger corpus by this many items (default: %(default)s)",
    )
    add = parser.add_argument_group("optimiser steps").add_argument
    add("--accumulate", type=whole_number(1), metavar="N", help="batches on each rank in a step")
    add("--step-size", type=whole_number(1), metavar="N", help="items in a step of the steps row")
    add_limit_arguments(parser)
    add_time_arguments(parser)
    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--html", metavar="FILE", help="write the report as one self-contained page")
    add(
        "--plot",
        action="append",
        default=[],
        metavar="FILE",
        help="write its figures as .png, .svg or .pdf (needs the extra 'plot')",
    )
    add("--figure", action="append", choices=FIGURES, help="which to plot (default: all)")


def run(args: argparse.Namespace) -> None:
    """Read the corpus, compare, and write what was asked for."""
    batches = _named_files(args.batches)
    timing = time_options(args)
    _check_outputs(args, filter(None, chain(args.source, [args.cost_model], *batches.values())))
    corpus = read_source(args)
    bounds = {"min_length": args.min_length, "max_length": args.max_length}
    comparison = compare(
        corpus,
        args.strategy or DEFAULT_STRATEGIES,
        batches=batches,
        epochs=args.epochs,
        sample=args.sample,
        accumulate=args.accumulate,
        step_size=args.step_size,
        # These leave nothing more out here, but the printed code gets the corpus's full lengths.
        using=[Keep(**bounds)] if any(bound is not None for bound in bounds.values()) else [],
        **sampler_options(args, corpus),
        **timing,
    )
    # Files first: a reader that closes the pipe early must not cost them.
    if args.html is not None:
        comparison.to_html(args.html)
    for path in args.plot:
        comparison.plot(path, args.figure or FIGURES)
    if args.json:
        tell_source(corpus)
        write([comparison.to_json(), "\n"])
    else:
        write([str(comparison), "\n"])


def _check_outputs(args: argparse.Namespace, inputs: Iterable[str]) -> None:
    """Now, since reading a corpus can take minutes."""
    if args.figure and not args.plot:
        raise ValueError("--figure picks what --plot draws: add --plot FILE")
    taken = set(map(os.path.realpath, inputs))
    for path in [args.html] * (args.html is not None) + args.plot:
        folder = os.path.dirname(path) or "."
        if not os.path.isdir(folder):
            raise ValueError(f"{path}: there is no folder {folder}")
        if not path or (os.path.exists(path) and not os.path.isfile(path)):
            raise ValueError(f"{path!r} is not the name of a file to write")
        if os.path.realpath(path) in taken:
            raise ValueError(f"{path}: is already an input or an output; pick another name")
        taken.add(os.path.realpath(path))
    for path in args.plot:
        from ..report.plot import check

        check(path)


def _named_files(arguments: list[str]) -> dict[str, list[str]]:
    """Each row's files. A file without a name is a row of its own, under its base name."""
    sources: dict[tuple[str | None, str], list[str]] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if name and path and not os.path.exists(argument):
            sources.setdefault((None, name), []).append(path)
        else:
            sources.setdefault((argument, base_name(argument)), []).append(argument)
    files: dict[str, list[str]] = {}
    for (_, name), paths in sources.items():
        numbered = (f"{name} ({number})" for number in count(2))
        files[next(each for each in chain([name], numbered) if each not in files)] = paths
    return files
