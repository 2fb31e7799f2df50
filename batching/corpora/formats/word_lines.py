"""The other ways to save a word on each line, as lines with an empty one after each sentence."""

import csv
import re
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from .. import columns
from ..numbers import is_number
from ..source import Source

Lines = Iterator[tuple[int, str]]
_END_MARKS = ("EOS", "</s>")  # MeCab's, and that of a corpus tool's vertical text
_MARKUP = re.compile(r"</?[A-Za-z][^<>\t]*>")
_DELIMITERS = ",;\t"
_WORD = re.compile(r"words?|tokens?|form")
_SENTENCE = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)")
_ANNOTATION = re.compile(r"(\w+_)?(tags?|labels?)|[ux]?pos|ner|chunk|lemma")
_MOST_TITLE_LINES = 10
_FENCE = "```"  # around a table that was copied from a page


class _Header(NamedTuple):
    """A table's header line, and the columns of the word and of the sentence's name."""

    line: str
    delimiter: str
    word: int
    sentence: int | None


def marks_its_sentences(source: Source) -> bool:
    """Whether marks, or a table's header, leave no doubt that each line is a word."""
    return _has_end_marks(source) or _header(source) is not None


def word_lines(source: Source) -> Lines:
    """Each line with its number."""
    lines = source.text.lines(blank=True)
    if _has_end_marks(source):
        return _without_marks(lines)
    if header := _header(source):
        return _from_table(lines, header)
    return lines


def _has_end_marks(source: Source) -> bool:
    others = [line for line in source.head if not _is_mark(line)]
    is_annotated = 2 * sum("\t" in line for line in others) > len(others)
    return is_annotated and any(line in _END_MARKS for line in source.head)


def _is_mark(line: str) -> bool:
    return line in _END_MARKS or _MARKUP.fullmatch(line) is not None


def _without_marks(lines: Lines) -> Lines:
    for number, line in lines:
        if line.strip() in _END_MARKS:
            yield number, ""
        elif not _is_mark(line.strip()):
            yield number, line


def _header(source: Source) -> _Header | None:
    """That of a table of tagged words, which may stand below a title."""
    lines = enumerate(source.head[:_MOST_TITLE_LINES])
    for (number, line), delimiter in product(lines, _DELIMITERS):
        header = _as_header(line, delimiter)
        if header is None:
            continue

        # A row may also be a whole sentence, with its text or its number of words.
        rows = (_cells(each, delimiter) for each in source.head[number + 1 :])
        cells = [row[header.word].strip() for row in rows if len(row) > header.word]
        are_words = 2 * sum(" " not in cell and not is_number(cell) for cell in cells) > len(cells)
        below = source.start.partition(line)[2]
        has_empty_row = re.search(rf"\n[ {delimiter}]*\r?\n\S", below) is not None
        if are_words and (header.sentence is not None or (has_empty_row and delimiter != "\t")):
            return header
    return None


def _as_header(line: str, delimiter: str) -> _Header | None:
    """The line must name words and tags, and nothing that has a length of its own."""
    names = [name.strip('" ').lower() for name in line.split(delimiter)]
    words = [column for column, name in enumerate(names) if _WORD.fullmatch(name)]
    if len(words) != 1 or not any(map(_ANNOTATION.fullmatch, names)):
        return None
    sentences = [column for column, name in enumerate(names) if _SENTENCE.fullmatch(name)]
    others = [
        columns.normal(name)
        for column, name in enumerate(names)
        if column not in words + sentences and not _ANNOTATION.fullmatch(name)
    ]
    if any(map(columns.is_known, others)) or columns.span_columns(others):
        return None
    return _Header(line, delimiter, words[0], sentences[0] if sentences else None)


def _from_table(lines: Lines, header: _Header) -> Lines:
    """A sentence ends where its column names another or, without that column, at an empty row."""
    next((line for _, line in lines if line.strip() == header.line), None)
    current = ""
    for number, line in lines:
        if line.strip() in (header.line, _FENCE):
            continue
        cells = dict(enumerate(map(str.strip, _cells(line, header.delimiter))))
        if not any(cells.values()):
            if header.sentence is None:
                yield number, ""
            continue

        named = "" if header.sentence is None else cells.get(header.sentence)
        if named and named != current:
            current = named
            yield number, ""
        # With a tag, a word such as `#` or one with a space is still one word.
        yield number, f"{cells.get(header.word) or '_'}\t_"


def _cells(line: str, delimiter: str) -> list[str]:
    """A quotation mark that encloses nothing is a word."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True), [])
    except csv.Error:
        return line.split(delimiter)
