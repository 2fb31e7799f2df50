"""SpeechBrain's CSV, and its JSON object keyed by id."""

from collections.abc import Callable
from contextlib import suppress

from ..columns import is_audio_name
from ..errors import BadRow
from ..numbers import between, to_length
from ..part import Item, Part
from ..source import Source
from .table import Table
from .table_roles import Row, locate

_RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)


def detect(source: Source) -> bool:
    """An id and a length, beside audio or a span of samples."""
    records = source.records
    if records is None or not source.has("id"):
        return False
    if records.kind == "JSON" and source.start.startswith("{"):
        audible = any(is_audio_name(locate(v)[0]) for row in records.sample for v in row.values())
        return audible and records.find("duration", "length") is not None
    usual = records.kind == "CSV" and records.find("wav", "wrd") is not None
    is_table = records.delimiter is not None and source.has("duration")
    return is_table and (usual or source.has("start", "stop"))


def read(source: Source, part: Part) -> None:
    """``start`` and ``stop`` are samples, and they overrule a ``duration`` that disagrees."""
    table = Table(source, part, length=("duration", "length"), unit="seconds")
    part.format = f"SpeechBrain {table.records.kind}"
    start, stop = table.records.find("start") or "start", table.records.find("stop") or "stop"
    mark = part.options.decimal

    def span(row: Row) -> tuple[float, float] | None:
        """The first sample and the count."""
        wav = row.get(table.audio or "")
        times = wav if isinstance(wav, dict) else row
        if times.get(stop) in (None, ""):
            return None
        first, last = to_length(times.get(start) or 0, mark), to_length(times[stop], mark)
        return (first, between(first, last)) if last > 0 else None

    in_samples = not any("." in str(v).removesuffix(".0") for v in table.records.values(stop))
    table.start = None if in_samples else table.start
    chunked = in_samples and not part.options.column and _disagree(table, span)

    def adjust(row: Row, item: Item) -> Item:
        key, length, text, audio, labels = item
        if samples := span(row):
            length = samples[1] if chunked else length
            return key, length, text, audio and (audio[0], *samples, None, "samples"), labels
        if chunked:
            raise BadRow("it has no start and stop, unlike the other rows")
        return item

    has_spans = table.records.find("stop") or table.records.delimiter is None
    table.collect(adjust if in_samples and has_spans else None)
    if chunked:
        part.column, part.unit = "'stop' minus 'start'", "samples"
        way = "" if part.options.per_second else "; --per-second RATE gives seconds"
        part.note(f"the durations are those of whole files{way}")


def _disagree(table: Table, span: Callable[[Row], tuple[float, float] | None]) -> bool:
    """Whether many rows have a duration that no usual rate reconciles with their samples."""
    length, gaps = table.lengths(), []
    for row in table.records.sample:
        with suppress(BadRow, KeyError, TypeError, AttributeError):  # collecting reports it
            if samples := span(row):
                gaps.append(min(abs(samples[1] / rate - (length(row) or 0)) for rate in _RATES))
    return 10 * sum(gap > 0.02 for gap in gaps) > len(table.records.sample)
