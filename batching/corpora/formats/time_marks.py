"""Files of time marks: RTTM, STM, CTM, label files and subtitles. Each marked span is an item."""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from more_itertools import split_before

from ..._text import unpacked_name
from ..errors import BadRow, shown
from ..numbers import between, to_length
from ..part import Item, Part
from ..source import Source

_TIME = r"[-+]?[\d.,:]*\d\S*"  # loosely, so that `to_length` can say what is wrong with it
_DECIMAL = r"\d+[.,]\d+(?:[eE][-+]\d+)?"
_CLOCK = r"\d+:\d\d(:\d\d)?[.,]\d+"
_LABEL = rf"(?P<start>{_TIME})\s+(?P<end>{_TIME})"
_WHOLE_LABEL = r"(?P<start>\d+)\s+(?P<end>\d+)\s+(?P<text>\S+)"
_LASTING = rf"(?P<start>{_TIME})\s+(?P<duration>{_TIME})"
_CUE = rf"(?P<start>{_TIME})\s*-->\s*(?P<end>{_TIME})\s*(?P<text>.*)"


@dataclass(frozen=True)
class TimeMarks:
    """One format. ``sign``, ``span`` and ``other`` are patterns for the start of a line."""

    title: str
    suffixes: tuple[str, ...]
    sign: str  # what gives the format away under any file name
    span: str  # an item: the groups start, end or duration, and maybe text, speaker, recording
    other: str  # lines that belong to the format but are no items
    unit: str = "seconds"
    ticks: int = 1  # how many of the file's time steps make one of the unit
    in_cues: bool = False  # whether the text stands on the lines below the times

    def detect(self, source: Source) -> bool:
        """By a file's lines, which must fit more closely where its suffix says nothing."""
        listed = len(source.head) == 1 and re.fullmatch(r"[\d., ]+", source.head[0])
        if listed or source.wanted or source.name in ("segments", "text"):
            return False
        lines = [line for line in source.head if not re.match(self.other, line)]
        named = source.suffix in self.suffixes
        if self.in_cues:
            return any(re.match(self.sign, line) for line in lines[: None if named else 20])
        fits = [bool(re.match(self.span if named else self.sign, line)) for line in lines]
        enough = sum(fits) > len(fits) * (0.5 if named else 0.7)
        return enough and (fits[0] or not source.has_header)

    def read(self, source: Source, part: Part) -> None:
        """The id is the file and the line, as in ``talk.srt:6``: overlapping spans share times."""
        top = source.path if source.is_folder else source.path.parent
        part.format, part.column, part.ids_start_at = self.title, "its time marks", str(top)
        part.unit = self.unit
        for file in self.files(source) if source.is_folder else [source]:
            convert = partial(self._item, file.path.relative_to(top), part)
            entries = _cues(file) if self.in_cues else file.text.lines()
            part.collect(file.path, ((entry[0], entry) for entry in entries), convert)

    def files(self, folder: Source) -> list[Source]:
        """The files below a folder that are named as this format's are."""
        names = (n for n in folder.files if unpacked_name(n).lower().endswith(self.suffixes))
        return [folder.at(folder.path / name) for name in names]

    def _item(self, name: Path, part: Part, entry: tuple[int, str]) -> Item | None:
        number, line = entry[0], entry[1].strip()
        if re.match(self.other, line):
            part.note("comments and other lines that mark no span of speech are no items")
            return None
        if not (match := re.match(self.span, line)):
            raise BadRow(f"{shown(line)} does not mark a span as {self.title} should")
        fields = match.groupdict()
        # None of these formats groups thousands, so a comma is a decimal one.
        start = to_length(fields["start"].replace(",", "."))
        last = to_length((fields.get("end") or fields["duration"]).replace(",", "."))
        length = between(start, last) if "end" in fields else last
        labels = {key: fields[key] for key in ("recording", "speaker") if fields.get(key)}
        return f"{name.as_posix()}:{number}", length / self.ticks, fields.get("text"), None, labels


def _cues(file: Source) -> Iterator[tuple[int, str]]:
    """Each line of times, joined with the text below it."""
    is_timed = re.compile(rf"\s*{_CLOCK}\s*-+|\s*\S*\d\S*\s*-->").match
    rows = [*file.text.lines(blank=True), (0, "")]
    for (number, times), *below in split_before(rows, lambda row: is_timed(row[1])):
        # The text ends at an empty line, or else before the next cue's number.
        text = re.sub(r"(?s)(^|\n)\n.*|\n\d+\Z|<[^<>]*>", "", "\n".join(line for _, line in below))
        if file.start.startswith("WEBVTT"):  # SRT has no escapes
            text = html.unescape(text)
        if is_timed(times):
            yield number, " ".join([re.sub(r"\s+[A-Za-z]\w*:\S+", "", times), *text.split()])


FORMATS = {
    "rttm": TimeMarks(
        "RTTM",
        (".rttm",),
        sign=r"SPEAKER\s+\S+\s+\S+\s+[\d.,]+\s+[\d.,]+\s",
        span=rf"SPEAKER\s+(?P<recording>\S+)\s+\S+\s+{_LASTING}(\s+\S+\s+\S+\s+(?P<speaker>\S+))?",
        other=r";;|#|(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER"
        r"|EDIT|IP|SU|CB|A/P)\s",
    ),
    "ctm": TimeMarks(
        "CTM",
        (".ctm",),
        sign=rf"\S+ +[A-Ba-b\d] +{_DECIMAL} +{_DECIMAL} +\S+( +-?[\d.]+)?$",
        span=rf"(?P<recording>\S+)\s+\S+\s+{_LASTING}\s+(?P<text>\S+)",
        other=r";;|# |\S+\s+\S+\s+\*\s+\*\s",
    ),
    "stm": TimeMarks(
        "STM",
        (".stm",),
        sign=rf"\S+\s+([A-Ba-b\d]|NA)\s+\S+\s+{_DECIMAL}\s+{_DECIMAL}(\s|$)",
        span=rf"(?P<recording>\S+)\s+\S+\s+(?P<speaker>\S+)\s+{_LABEL}"
        r"\s*(<(\S*,\S*|[A-Z]{,2})>)?\s*(?P<text>.*)",
        other=r"(?i);;|# |.*(ignore_time_segment_in_scoring|\sinter_segment_gap\s)",
    ),
    "subtitles": TimeMarks(
        "subtitles", (".srt", ".vtt"), rf"{_CLOCK}\s*-->", _CUE, other="WEBVTT", in_cues=True
    ),
    "htk": TimeMarks(
        "HTK labels",
        (".lab", ".mlf", ".rec"),
        sign=r"(0|\d+0000)\s+\d+0000\s+[^\d\s]\S*(\s+-?[\d.]+(\s+\S+)?)?$",
        span=_WHOLE_LABEL,
        # A master label file's header, each part's name and end, and the mark between alternatives.
        other=r'#|"|\.$|///$',
        ticks=10_000_000,
    ),
    "audacity": TimeMarks(
        "Audacity labels",
        (".lab",),
        sign=rf"{_DECIMAL}\s+{_DECIMAL}(\t[^\t]*| +\D.*| +\d+)?$",
        span=rf"{_LABEL}\s*(?P<text>.*)",
        other=r"\\\s|# ",  # the range of frequencies of the label above
    ),
    # Only its suffix tells that the numbers count samples.
    "timit": TimeMarks("TIMIT labels", (".phn",), "(?!)", _WHOLE_LABEL, other="# ", unit="samples"),
}
