"""The other ways to save a word on each line, as lines with an empty one after each sentence."""

import csv
import re
from collections.abc import Iterator

from ..numbers import is_number
from ..source import Source

Lines = Iterator[tuple[int, str]]
_END_MARKS = ("EOS", "</s>")  # MeCab's, and that of a corpus tool's vertical text
_MARKUP = re.compile(r"</?[A-Za-z][^<>\t]*>")
_DELIMITERS = ",;\t"
_WORD = re.compile(r"words?|tokens?|form")
_SENTENCE = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|number)")
_ANNOTATION = re.compile(r"(\w+_)?(tags?|labels?)|[ux]?pos|ner|chunk|lemma")


def marks_its_sentences(source: Source) -> bool:
    """Whether marks, or a table's header, leave no doubt that each line is a word."""
    return _has_end_marks(source) or _header(source) is not None


def word_lines(source: Source) -> Lines:
    """Each line with its number."""
    lines = source.text.lines(blank=True)
    if _has_end_marks(source):
        return _without_marks(lines)
    if header := _header(source):
        return _from_table(lines, *header)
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


def _header(source: Source) -> tuple[str, int, int | None] | None:
    """The delimiter and the columns of the word and the sentence, if all others are tags."""
    for delimiter in _DELIMITERS if source.head else "":
        names = [name.strip('" ').lower() for name in source.head[0].split(delimiter)]
        words = [column for column, name in enumerate(names) if _WORD.fullmatch(name)]
        sentences = [column for column, name in enumerate(names) if _SENTENCE.fullmatch(name)]
        tags = [name for name in names if _ANNOTATION.fullmatch(name)]
        if len(words) != 1 or not tags or 1 + len(sentences) + len(tags) != len(names):
            continue

        # A row may also be a whole sentence, with its text or its number of words.
        rows = (_cells(line, delimiter) for line in source.head[1:])
        cells = [row[words[0]].strip() for row in rows if len(row) == len(names)]
        are_words = 2 * sum(" " not in cell and not is_number(cell) for cell in cells) > len(cells)
        has_empty_row = re.search(rf"\n[ {delimiter}]*\r?\n\S", source.start) is not None
        if are_words and (sentences or (has_empty_row and delimiter != "\t")):
            return delimiter, words[0], sentences[0] if sentences else None
    return None


def _from_table(lines: Lines, delimiter: str, word: int, sentence: int | None) -> Lines:
    """A sentence ends at an empty row, or where its column names another."""
    next(line for _, line in lines if line.strip())  # the header
    current = ""
    for number, line in lines:
        cells = _cells(line, delimiter)
        if not any(map(str.strip, cells)):
            yield number, ""
            continue

        named = cells[sentence] if sentence is not None and sentence < len(cells) else ""
        if named and named != current:
            current = named
            yield number, ""
        # With a tag, a word such as `#` or one with a space is still one word.
        text = cells[word].strip() if word < len(cells) else ""
        yield number, f"{text or '_'}\t_"


def _cells(line: str, delimiter: str) -> list[str]:
    """A quotation mark that encloses nothing is a word."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True), [])
    except csv.Error:
        return line.split(delimiter)
