"""From what a format collected to the final lengths: check them, measure the rest, convert."""

import math

import numpy as np

from .errors import BadRow, CorpusError
from .headers import extents
from .options import UNSTATED
from .part import NAMELESS, Part
from .stated import check_stated


def settle(part: Part) -> None:
    """Give every item its length, in seconds where the unit allows."""
    options = part.options
    part.finish()
    part.is_trusted = part.is_trusted or options.unit is not None
    if options.unit and part.unit in (UNSTATED, options.unit):
        part.unit = part.option("unit")

    if options.from_audio and not part.has_audio:
        raise CorpusError(f"{part.name}: --from-audio needs audio, and this names none")
    check_stated(part)
    if options.from_audio:
        part.lengths[:] = math.nan
    if part.has_audio and (missing := np.flatnonzero(np.isnan(part.lengths)).tolist()):
        _measure(part, missing)
    if part.ids and _are_no_ids(part, part.ids):
        part.ids = part.ids_start_at = None
        part.note("names repeat or are missing, so the ids are positions; --id-column chooses")

    if part.unit == "milliseconds" or (part.unit != "seconds" and options.per_second):
        per_second = 1000 if part.unit == "milliseconds" else part.option("per_second")
        part.column += f" ({per_second:g} {part.unit} a second)"
        part.lengths, part.unit = part.lengths / np.float64(per_second), "seconds"
    elif part.unit != "seconds" and part.count:
        whole = not np.any(part.lengths % 1) and part.lengths.max(initial=0) < 2**53
        part.lengths = part.lengths.astype(np.int64) if whole else part.lengths


def _are_no_ids(part: Part, names: list[str]) -> bool:
    if part.ids_are_a_guess:
        return len({NAMELESS, *names}) <= len(names)
    if not part.ids_may_be_counters or (distinct := len(set(names))) == len(names):
        return False
    # A row that was copied has the same length too, and stays a duplicate.
    clashes = len(set(zip(names, part.lengths.tolist(), strict=True))) - distinct
    return clashes > max(1, len(names) / 100)


def _measure(part: Part, missing: list[int]) -> None:
    if part.audio_question:
        raise CorpusError(part.audio_question)
    if len(missing) == len(part.lengths):
        part.column, part.unit = "audio headers", "seconds"
    else:
        part.note(f"{len(missing):,} of the lengths are not stated, and come from the audio")
    ways = "; ".join(part.other_ways)
    for row, extent in extents(part, missing, part.options):
        if isinstance(extent, BadRow):
            cause = f"{extent}; without it, {ways}" if ways else str(extent)
        elif extent.seconds() < 0:
            cause = f"it starts after the end of {extent.path}; --whole-files ignores the times"
        else:
            part.lengths[row] = extent.seconds()
            continue
        part.reject(part.place(row), cause)
        part.lengths[row] = 0
        part.dropped.append(row)
