"""The arguments that say what to read, shared by every command."""

from __future__ import annotations

import argparse
from typing import Any

from ..corpora import Corpus, read_corpus
from ..corpora.formats import FORMATS, profile
from ..corpora.options import UNITS, flag

_SWITCH: dict[str, Any] = {"action": "store_true"}
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "format": (f"if detection is wrong: {', '.join(FORMATS)}", {"metavar": "NAME"}),
    "column": ("the table's column of lengths", {"metavar": "NAME"}),
    "id_column": ("its column of ids", {"metavar": "NAME"}),
    "text_column": ("its column of transcripts", {"metavar": "NAME"}),
    "audio_column": ("its column of audio files", {"metavar": "NAME"}),
    "start_column": ("its column of start times", {"metavar": "NAME"}),
    "end_column": ("its column of end times, in place of lengths", {"metavar": "NAME"}),
    "records": ("the key under which a JSON file has its items", {"metavar": "KEY"}),
    "unit": (f"what the lengths count: {', '.join(UNITS)}", {}),
    "per_second": ("turn samples or frames into seconds", {"type": float, "metavar": "N"}),
    "decimal": ("the decimal mark, '.' or ','", {"metavar": "MARK"}),
    "encoding": ("of text that is not UTF-8 or UTF-16, such as cp1252", {"metavar": "NAME"}),
    "split": (
        "splits or sets to read, such as train-clean-100 or 'tr05_*'",
        {"action": "append", "metavar": "NAMES"},
    ),
    "channels": (
        "the audio's channel, from 1, or mean (default: the mean of like channels); "
        "CHiME-4: numbers such as 1,3,5, all, or 1ch (default: 5)",
        {},
    ),
    "audio_root": ("where the audio is, if the paths are another machine's", {"metavar": "DIR"}),
    "from_audio": ("take lengths from audio headers even where they are stated", _SWITCH),
    "whole_files": ("ignore the rows' times: each audio file is an item", _SWITCH),
    "allow_commands": ("run the shell commands in a wav.scp", _SWITCH),
    "skip_bad": ("count and leave out bad rows, duplicate ids and unreadable audio", _SWITCH),
    "min_length": ("leave out shorter items", {"type": float, "metavar": "X"}),
    "max_length": ("leave out longer items", {"type": float, "metavar": "X"}),
    "workers": ("threads that read audio headers", {"type": int, "metavar": "N"}),
}


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Add ``SOURCE...`` (as ``args.source``) and the flags for reading."""
    parser.add_argument(
        "source",
        nargs="+",
        metavar="SOURCE",
        help=f"a file, a folder, - for standard input, or a profile: {', '.join(profile.NAMES)}",
    )
    group = parser.add_argument_group("reading")
    for name, (text, settings) in _OPTIONS.items():
        group.add_argument(flag(name), help=text, **settings)
    group.add_argument("--no-cache", action="store_true", help="read every audio header again")


def read_source(args: argparse.Namespace) -> Corpus:
    """Read what the arguments name. Raises ``CorpusError``."""
    options = {name: getattr(args, name) for name in _OPTIONS}
    return read_corpus(*args.source, cache=not args.no_cache, **options)
