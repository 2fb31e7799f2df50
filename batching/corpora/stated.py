"""Checking stated lengths: against a few audio headers or, without audio, for plausibility."""

import math
from dataclasses import replace
from shlex import quote
from statistics import median

import numpy as np
from numpy.typing import NDArray

from .audio import ROUNDING, Audio, differ
from .errors import CorpusError
from .headers import Extent, extents
from .options import STEPS_A_SECOND, UNSTATED
from .part import Part

_PROBES = 8  # audio files that are opened
_CANDIDATES = 200  # rows among which they are chosen
_ENOUGH_FAULTS = 3  # fewer are damaged files, which loading names, unless they are the majority
_PADDING = 0.1  # seconds that an encoder may add
# Without audio, a typical length above these is rather a count of frames or milliseconds.
_LONGEST_WHOLE = 60
_LONGEST = 1000
_FEWEST_PLACEHOLDERS = 4
_TYPICAL_SECONDS = 3
_USUAL_RATE = 16000


def check_stated(part: Part) -> None:
    """Raise if the lengths are not what the source calls them."""
    stated = part.lengths[~np.isnan(part.lengths)] if part.has_audio else part.lengths
    if not len(stated) or part.options.whole_files:
        return
    probes = _probes(part) if part.has_audio else {}
    if _are_cut_already(part, list(probes.values())):
        part.clips_are_cut = True
        part.note("the files are the clips themselves, and are loaded whole")
        probes = {row: probe._replace(start=0, duration=math.inf) for row, probe in probes.items()}
    if part.is_trusted or part.options.from_audio:
        return

    is_constant = len(stated) > 1 and stated.min() == stated.max()
    if probes and (is_constant or part.unit in ("seconds", "milliseconds", "samples", "frames")):
        slack = ROUNDING if part.unit == "seconds" and not np.any(stated % 1) else _PADDING
        _check_against(part, probes, 0 if is_constant else slack)
    elif part.seconds_by_custom and part.unit == "seconds":
        _check_plausible(part, stated, is_constant)
    if is_constant and not probes:
        part.note(f"every length is {stated[0]:g}, which may be a placeholder")


def _probes(part: Part) -> dict[int, Extent]:
    """Some items from all over the source, if their audio is there."""
    spread = np.linspace(0, part.count - 1, _CANDIDATES).astype(int).tolist()
    places = {row: part.details(row)[1] for row in spread if not math.isnan(part.lengths[row])}
    audios = {row: Audio(*place) for row, place in places.items() if place}
    # No command runs for a check, and one row group of a Parquet file is enough to read.
    rows = [row for row, audio in audios.items() if audio.kind != "command"]
    if groups := [(a.path, a.detail[:2]) for a in audios.values() if a.kind == "parquet"]:
        rows = rows[: groups.count(groups[0])]
    rows = [row for row in rows if audios[row].start > 0] or rows  # late segments say most
    rows = rows[:: len(rows) // (_PROBES + 1) + 1]
    found = extents(part, rows[:_PROBES], replace(part.options, cache=False, progress=False))
    return {row: extent for row, extent in found if isinstance(extent, Extent)}


def _are_cut_already(part: Part, probes: list[Extent]) -> bool:
    """Whether each segment has a file of its own, which is as long as the segment."""
    gaps = [(probe.file_end - probe.duration, probe.start) for probe in probes]
    clips = [gap for gap, start in gaps if abs(gap) < min(_PADDING, abs(gap - start))]
    if 2 * len(clips) <= len(probes):
        return False
    segments = {place[:2] for place in part.places()}
    return len(segments) == len({segment[0] for segment in segments})


def _check_against(part: Part, probes: dict[int, Extent], slack: float) -> None:
    def faults(per_second: float, slack: float, scale: float = 1) -> list[int]:
        lengths = ((row, part.lengths[row] / per_second) for row in probes)
        return [row for row, x in lengths if differ(x, probes[row].seconds(scale), slack)]

    # Counts need only be in proportion to the audio.
    ratios = [part.lengths[row] / p.seconds() for row, p in probes.items() if p.seconds() > 0]
    known = STEPS_A_SECOND.get(part.unit, part.options.per_second)
    faulty = faults(known or median(ratios or [1]) or 1, slack)
    if len(faulty) < _ENOUGH_FAULTS and 2 * len(faulty) <= len(probes):
        return

    row, first = faulty[0], probes[faulty[0]]
    units = _other_units(first.rate) if part.seconds_by_custom else {}
    longest = max(part.lengths[row] for row in probes)
    fitting = [n for n in units if longest / n > _PADDING and not faults(n, _PADDING, n)]
    ways = [f"{units[n]} fits it" for n in fitting[:1]]
    if all(p.duration == math.inf or p.duration <= p.seconds() + _PADDING for p in probes.values()):
        ways.append(f"{_measuring(part)} measures it")
    elif len({probe.path for probe in probes.values()}) == len(probes):
        ways.append("--whole-files ignores the times, for clips that are already cut")
    ways.append(f"--unit {'seconds' if part.unit == UNSTATED else part.unit} keeps the lengths")
    start = f" from {first.start:g} s on" if first.start else ""
    raise CorpusError(
        f"{part.place(row)}: the stated length is {part.lengths[row]:g} {part.unit}{start}, but "
        f"{first.path} lasts {first.file_end:g} s ({len(faulty)} of {len(probes)} items checked "
        f"do not fit their audio); {'; '.join(ways)}"
    )


def _check_plausible(part: Part, stated: NDArray[np.float64], is_constant: bool) -> None:
    typical = float(np.median(stated))
    if is_constant and typical in (0, 1) and len(stated) >= _FEWEST_PLACEHOLDERS:
        way = f"--audio-root DIR {_measuring(part)} measures the audio; " if part.has_audio else ""
        raise CorpusError(
            f"{part.name}: every length is {typical:g}, which looks like a placeholder; "
            f"{way}--unit seconds keeps the lengths"
        )
    if typical > (_LONGEST if np.any(stated % 1) else _LONGEST_WHOLE):
        units = _other_units(_USUAL_RATE) | {1: "--unit seconds"}
        likeliest = sorted(units, key=lambda rate: abs(math.log(typical / rate / _TYPICAL_SECONDS)))
        ways = (f"{units[rate]} makes it {typical / rate:.4g} s" for rate in likeliest)
        raise CorpusError(
            f"{part.name}: a typical length from {part.column} is {typical:g}, which is long for "
            f"seconds, and no audio is there to tell; {'; '.join(ways)}"
        )


def _measuring(part: Part) -> str:
    column = f"--audio-column {quote(part.likeliest_audio)} " if part.audio_question else ""
    return f"{column}--from-audio"


def _other_units(sample_rate: int) -> dict[int, str]:
    """The option for each number of steps in a second, coarsest first."""
    return {
        100: "--unit frames --per-second 100",
        1000: "--unit milliseconds",
        sample_rate: f"--unit samples --per-second {sample_rate}",
    }
