"""A corpus's description for a report that is sent to others.

`Corpus.describe` quotes paths, column names and bad cells. This one is built from base names and
counts alone, so that no reader's note can leak into it.
"""

from __future__ import annotations

import os

from ..corpora import Corpus
from ..corpora.errors import printable
from ..corpora.options import UNSTATED
from ..corpora.part import Part

_PROFILE = "built-in profile"  # how the format of a profile starts


def shareable_summary(corpus: Corpus) -> str:
    """Each source's base name, format and unit, and how many items were left out."""
    lines = [line for part in corpus._parts for line in _lines_of(part)]
    sound = sum(len(part.lengths) - len(part.dropped) for part in corpus._parts)
    if len(corpus) < sound:
        lines.append(f"left out by length or by selection: {sound - len(corpus):,} of {sound:,}")
    return "\n".join(map(printable, [*lines, corpus._size()]))


def base_name(path: str) -> str:
    """The last part of a path, also of ``.`` or of one that ends in a slash."""
    return os.path.basename(os.path.abspath(path))


def _lines_of(part: Part) -> list[str]:
    unit = "unit not stated" if part.unit == UNSTATED else f"in {part.unit}"
    lines = [f"{base_name(part.name)}: {part.format}, {unit}"]
    if part.format.startswith(_PROFILE):
        lines += [f"  {credit}" for credit in part.notes]
    if part.skipped:
        lines.append(f"  bad items skipped: {part.skipped:,}")
    return lines
