"""The other ways to save a word on each line, as lines with an empty one after each sentence."""

import re
from collections.abc import Iterator

from .. import columns
from ..errors import BadRow, CorpusError
from ..numbers import is_number
from ..source import Source

Lines = Iterator[tuple[int, str]]
_END_MARKS = ("EOS", "</s>")  # MeCab's, and that of a corpus tool's vertical text
_MARKUP = re.compile(r"</?[A-Za-z][^<>\t]*>")
_WORDS = ("word", "words", "token", "tokens", "form")
_SENTENCE = re.compile(r"(?i)sent(ence)?[ _]?(#|id|idx|no|number)")
_ANNOTATION = re.compile(r"(?i)(\w+_)?(tags?|labels?)|[ux]?pos|ner|chunk|lemma")


def marks_its_sentences(source: Source) -> bool:
    """Whether marks, or a table's header, leave no doubt that each line is a word."""
    return _has_end_marks(source) or _columns(source) is not None


def word_lines(source: Source) -> Lines:
    """Each line with its number."""
    if _has_end_marks(source):
        lines = ((number, line.strip()) for number, line in source.text.lines(blank=True))
        words = (row for row in lines if row[1] in _END_MARKS or not _MARKUP.fullmatch(row[1]))
        return ((number, "" if line in _END_MARKS else line) for number, line in words)
    found = _columns(source)
    return source.text.lines(blank=True) if found is None else _from_table(source, *found)


def _has_end_marks(source: Source) -> bool:
    others = [line for line in source.head if line != "EOS" and not _MARKUP.fullmatch(line)]
    is_annotated = 2 * sum("\t" in line for line in others) > len(others)
    return is_annotated and any(line in _END_MARKS for line in source.head)


def _columns(source: Source) -> tuple[str, str | None] | None:
    """The columns of the word and of the sentence's name, in a table of tagged words."""
    table = source.forced_table if source.head else None
    word = table.find(*_WORDS) if table else None
    if table is None or word is None or not any(map(_ANNOTATION.fullmatch, table.fields)):
        return None
    sentence = next(filter(_SENTENCE.fullmatch, table.fields), None)
    others = [normal for normal, name in table.names.items() if name not in (word, sentence)]
    # A row may also be a whole sentence, with its text, its number of words or its times.
    are_words = table.mostly(word, lambda cell: " " not in cell and not is_number(cell))
    if any(map(columns.is_known, others)) or not are_words:
        return None
    has_empty_row = re.search(r"\n[ ,;]*\n\S", source.start.partition(word)[2]) is not None
    return (word, sentence) if sentence or (has_empty_row and table.kind == "CSV") else None


def _from_table(source: Source, word: str, sentence: str | None) -> Lines:
    """A sentence ends where its column names another or, without that column, at an empty row."""
    last_line, current = 0, ""
    for number, row in source.forced_table.rows() if source.forced_table else ():
        if isinstance(row, BadRow):
            raise CorpusError(f"{source.path}, line {number}: {row}")
        named = row[sentence] if sentence else ""
        if named not in ("", current) or (sentence is None and number > last_line + 1):
            yield number, ""
        last_line, current = number, named or current
        # With a tag, a word such as `#` or one with a space is still one word.
        yield number, f"{row[word] or '_'}\t_"
