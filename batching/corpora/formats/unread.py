"""What a text that no reader takes seems to be, and the way forward."""

import re
from collections import Counter

from .. import questions
from ..errors import CorpusError
from ..source import Source
from .word_lines import marks_its_sentences

_NO_WORD = re.compile(r"[\d_=/\\{}]|[a-z][.,;:(][a-z]")
# By what most lines look like.
_NO_PROSE = {
    r"\S+": "names, or text without spaces; --unit characters measures each line",
    r"\d+\s+\d+\s+\D.*": "labels with times; --format htk takes those in 100 ns, "
    "--format timit in samples",
    r".* \(\S*\d\S*\)": "texts, each followed by its id; --format sphinx counts their words",
}
_PRONOUNCED = re.compile(r"\S{3,}( +[A-Za-z\xc0-\u03ff]{1,2}\d?)+")  # Latin or IPA symbols
# By how the text begins.
_REFUSALS = {
    r'File type = "ooTextFile|"Praat chronological': "a Praat TextGrid, which is not read; in "
    "Praat, choose Down to Table and save that as a tab-separated file",
    r"<\?xml|<!(?i:doctype)|<html|<\w+ [\w:]+=": "XML or HTML; export it as a table",
    r"\[Script Info\]": "SubStation Alpha subtitles, which are not read; convert them to SRT",
    r"@\S.*\n[A-Za-z]+\n\+": "FASTQ; name the .fai index that `samtools fqidx` writes for it",
    r"separator ;\n|#\n\s*[\d.]+\s+\d+\s": "xwaves labels, which give only ends; add the starts",
    r"version https://git-lfs": "a Git LFS pointer; `git lfs pull` fetches the file itself",
}


def refuse_known(source: Source) -> None:
    """Raise if the file is in a format that is known but not read."""
    if source.name in ("utt2spk", "spk2utt"):
        raise CorpusError(f"{source.path}: this lists Kaldi's speakers; name its folder")
    for sign, what in _REFUSALS.items():
        # Vertical text starts as XML does.
        if re.match(sign, source.start) and not marks_its_sentences(source):
            raise CorpusError(f"{source.path}: this seems to be {what}")


def why_not_prose(source: Source) -> str | None:
    """What the text seems to be instead, and the options that read it as that."""
    rows = [line.split() for line in source.head]
    table = source.forced_table
    ways = questions.ways_to_read(table) if table and 2 * len(table.sample) >= len(rows) else []
    has_numbers = table and any(map(table.holds_numbers, table.names.values()))
    if table and (ways or has_numbers) and len(table.names) > 1 and table.delimiter != " ":
        return f"a table of unfamiliar columns; {questions.ask(table)}"
    if source.mostly(lambda line: "\t" in line or line.count("|") > line.count(" | ")):
        cells = re.split(r"[\t|]", max(source.head, key=len))
        column = 1 + cells.index(max(cells, key=lambda cell: cell.count(" ")))
        return f"a table without a header; --column {column} --unit words counts its text"
    for pattern, what in _NO_PROSE.items():
        if source.mostly(re.compile(pattern).fullmatch):
            return "; ".join([what, *ways])
    if len(rows) > 2 and source.mostly(_PRONOUNCED.fullmatch):
        return "words with their phones or tags"
    # In prose no place in the line always holds a number or a path, and lines differ in length.
    places = Counter(i for row in rows for i in range(-1, len(row[:6])) if _NO_WORD.search(row[i]))
    fixed = [i for i, count in places.items() if count > max(1, 0.8 * len(rows))]
    if fixed == [0] and len({row[0] for row in rows}) == len(rows):
        return "ids, each followed by a text; --format kaldi counts the words after the id"
    if fixed or max(Counter(map(len, rows)).values()) > max(8, 0.9 * len(rows)):
        way = "; ".join(ways) or "a header that names one `duration` makes it a table"
        return f"columns of an unknown format; {way}"
    words = [word for row in rows for word in row if re.search(r"\w", word)]
    if 3 * sum(bool(_NO_WORD.search(word)) for word in words) >= len(words):
        return "numbers, markup or code"
    return None
