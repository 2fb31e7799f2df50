"""Lengths as people write them: 1.5, "1,5", "1 234,5", "1.5 s", "0:01.5", "PT1.5S"."""

import math
import re
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from .errors import BadRow, shown

_GROUP = r"[ '\u2019\u00a0\u202f\u2009]"
_WRITTEN = {
    mark: re.compile(
        rf"\+?(?:\d*|[1-9]\d{{0,2}}(?:(?:\{other}|{_GROUP})\d{{2,3}})*(?:\{other}|{_GROUP})\d{{3}})"
        rf"(?:\{mark}\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)")
_ISO_8601 = re.compile(r"PT(?=\d)(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,9}(?:[.,]\d+)?)S)?")
_SECONDS = re.compile(r"(?<=\d)\s?(?:s|secs?|seconds?)$")


def _readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that makes sense of the text."""
    text = _SECONDS.sub("", text.strip().lstrip("'"))
    text = text.replace("\N{FULLWIDTH FULL STOP}", ".")
    if len(text) > 100 or not re.match(r"(\+?[.,]?|PT)\d", text):
        return {}
    if clock := _CLOCK.fullmatch(text) or _ISO_8601.fullmatch(text):
        hours, minutes, seconds = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return dict.fromkeys(".,", round(3600 * hours + 60 * minutes + seconds, 9))
    return {
        mark: float(re.sub(rf"\{other}|{_GROUP}", "", text).replace(mark, "."))
        for mark, other in (".,", ",.")
        if _WRITTEN[mark].fullmatch(text)
    }


def is_number(value: object) -> bool:
    """Whether this is a number in any spelling, a negative one included."""
    if isinstance(value, str):
        return bool(_readings(value.strip().removeprefix("-")))
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def decimal_mark(sample: Iterable[object]) -> str | None:
    """The decimal mark that most of a column's values demand, if any does."""
    readings = (_readings(value) for value in sample if isinstance(value, str))
    votes = [next(iter(reading)) for reading in readings if len(reading) == 1]
    return max(".,", key=votes.count) if votes else None


def to_length(value: Any, mark: str | None = None) -> float:
    """A finite number, 0 or more. Without a decimal ``mark``, "1,234" is refused as ambiguous."""
    if type(value) is float and 0 <= value < math.inf:
        return value
    try:
        if value is True or value is False or (type(value) is str and "_" in value):
            raise TypeError
        number = _spelled(value, mark) if mark == "," and type(value) is str else float(value)
    except ValueError:
        number = _spelled(str(value), mark)
    except (TypeError, OverflowError):
        number = value.total_seconds() if isinstance(value, timedelta) else math.nan
    if 0 <= number < math.inf:
        return number
    if value is None or value == "":
        raise BadRow("the length is missing")
    raise BadRow(f"{shown(value)} is not a length (a finite number, 0 or more)")


def _spelled(text: str, mark: str | None) -> float:
    readings = _readings(text)
    if not readings:
        return math.nan
    if mark in readings:
        return readings[mark]
    if mark is not None:
        raise BadRow(f"{shown(text)} does not fit the decimal mark {mark!r}; --decimal sets it")
    if "," in text and len(set(readings.values())) > 1:
        either = f"{readings[',']:g} or {readings['.']:g}"
        raise BadRow(f"{shown(text)} may be {either}; --decimal , or --decimal . settles it")
    return next(iter(readings.values()))


def between(start: float, end: float) -> float:
    """The length of a segment, without the noise of binary fractions."""
    if end < start:
        raise BadRow(f"it ends at {end:g}, before its start at {start:g}")
    return round(end - start, 9)
