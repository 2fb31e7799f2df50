"""The command line: ``batching compare``, ``lengths``, ``plan`` and those of the recipes."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import NoReturn

from .._version import __version__
from . import compare, lengths, plan
from .output import tell, write
from .source import add_source_arguments
from .status import FAILED, INTERRUPTED, run_guarded, run_resumable

__all__ = ["main"]

_COMMANDS = {"compare": compare, "lengths": lengths, "plan": plan}
# These parse their own arguments, and are imported only when they run.
_RECIPE_COMMANDS = {
    "recipe": "train a speech recogniser",
    "study": "train one with several strategies and seeds, and compare them",
    "transcribe": "recognise speech with a trained model",
    "score": "score a finished run on a folder of enhanced audio",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Gives 0, or 1 after an error, or 2 after a mistake in the arguments."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"batching: warning: {message}")
            if words and words[0] in _RECIPE_COMMANDS:
                return _run_recipe_command(words[0], words[1:])
            return run_guarded(partial(_run_command, words))
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:  # while the recipes are being imported
        return INTERRUPTED


def _run_command(words: Sequence[str]) -> None:
    args = _parser().parse_args(words)
    _COMMANDS[args.command].run(args)


def _run_recipe_command(name: str, words: Sequence[str]) -> int:
    try:
        command = import_module(f"{__name__}.{name}")
    except ModuleNotFoundError as error:
        tell(
            f'batching: error: {name} needs {error.name}, which the extra "recipes" installs: '
            'pip install ".[torch,recipes]"'
        )
        return FAILED
    return run_resumable(partial(command.main, words))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"batching: error: {message} (see {self.prog} --help)")
        self.exit(2)

    def print_help(self, file: object = None) -> None:
        write([self.format_help()])


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="batching",
        description="Decides which variable-length sequences share a mini-batch.",
        epilog="Try: batching compare chime4",
    )
    parser.add_argument("--version", action="version", version=f"batching {__version__}")
    names = "|".join([*_COMMANDS, *_RECIPE_COMMANDS])
    commands = parser.add_subparsers(dest="command", required=True, metavar=names)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.SUMMARY,
            description=f"{module.SUMMARY[0].upper()}{module.SUMMARY[1:]}.",
            usage="%(prog)s SOURCE [SOURCE ...] [options]",
            allow_abbrev=False,  # an abbreviation would break when a later flag shares its start
        )
        module.add_arguments(command)
        add_source_arguments(command)
    for name, summary in _RECIPE_COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
