"""Cells that state no length: lists of tokens or numbers, texts and chats."""

import math
import re
from typing import Any

from .errors import BadRow, shown

# An element of a list as Python, JSON or NumPy prints it. NumPy puts no commas between them.
_PRINTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s,[\]]+""")


def is_token_list(cell: Any) -> bool:
    """Whether a cell is a list of ids or words, or such a list as a CSV file holds it."""
    if isinstance(cell, str):
        return re.fullmatch(r"\[\s*([-\d'\"][^[]*|['\"].*)?\]", cell, re.DOTALL) is not None
    return isinstance(cell, list) and not any(isinstance(value, dict) for value in cell[:1])


def count_tokens(cell: Any) -> int:
    """The length of a list. A tokeniser's batch of one counts as the list inside it."""
    tokens = _PRINTED.findall(cell) if isinstance(cell, str) and is_token_list(cell) else cell
    if not isinstance(tokens, list) or (tokens is not cell and "..." in tokens):
        raise BadRow(f"{shown(cell)} is not a whole list")
    return len(tokens[0] if len(tokens) == 1 and isinstance(tokens[0], list) else tokens)


def numbers_in(cell: Any) -> list[float]:
    """The numbers that a cell lists, as in ``[0.2, 0.5]`` or ``0.2 0.5``; else none."""
    values = cell if isinstance(cell, list) else str(cell).split()
    if isinstance(cell, str) and is_token_list(cell):
        values = _PRINTED.findall(cell)
    try:
        numbers = [float(str(value).replace(",", ".")) for value in values]
    except ValueError:
        return []
    return numbers if math.isfinite(sum(numbers)) else []


def texts_in(cell: Any) -> list[str]:
    """A text, or those of a list of texts or of a chat's turns."""
    if isinstance(cell, list):
        return [text for value in cell for text in texts_in(value)]
    if isinstance(cell, dict):
        if not (said := [key for key in ("content", "value", "text") if key in cell]):
            raise BadRow(f"{shown(cell)} has no content, value or text to count")
        return [text for key in said for text in texts_in(cell[key])]
    return [] if cell is None or isinstance(cell, bytes) else [str(cell)]
