"""The commands ``batching recipe``, ``study``, ``transcribe`` and ``score``."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from .arguments import status_of
from .recipe import recipe
from .score import score
from .study import study
from .transcribe import transcribe

COMMANDS = {"recipe": recipe, "study": study, "transcribe": transcribe, "score": score}


def run_command(name: str, words: Sequence[str]) -> int:
    """Run ``batching NAME ...``. An error is one line and the status 1."""
    return status_of(lambda: COMMANDS[name](words, f"batching {name}"), "batching")


def main(argv: Sequence[str] | None = None) -> int:
    """Run ``python -m recipes ...``, which has no word for the command ``recipe``."""
    words = list(sys.argv[1:] if argv is None else argv)
    name = words.pop(0) if words[:1] in (["study"], ["transcribe"], ["score"]) else "recipe"
    program = f"python -m recipes {name}".removesuffix(" recipe")
    return status_of(lambda: COMMANDS[name](words, program), "recipes")
