"""A word on each line, with empty lines between sentences: CoNLL, CoNLL-U, IOB and their kin."""

import re
from collections.abc import Iterator
from itertools import groupby, islice

from ..errors import BadRow
from ..numbers import is_number
from ..part import POSITION, Item, Part
from ..source import Source
from .plain_text import counter
from .word_lines import marks_its_sentences, word_lines

Sentence = list[tuple[int, list[str]]]  # each line's number and cells
_SUFFIX = re.compile(r"conll\w*$|\.(iob\w*|bio|bioes|bmes)$")
# A line of `#` and its tags is a word.
_NO_WORD = re.compile(r"#\s*\w[^\t]*=|# ?(newdoc|newpar|begin|end)\b|-DOCSTART-")
_HEADER = re.compile(r"(?i)(words?|tokens?|form)\s+(\S+\s+)*(tags?|labels?|pos|ner)(\s|$)")
_TAG = re.compile(r"[BIESLUM][-_]\S+|[A-Z][A-Z$+-]{0,9}|_")
_NOT_WHOLE = re.compile(r"\d+[-.]\d+")  # CoNLL-U's contractions and empty nodes
_CONLLU_WIDTH = 10
_ONTONOTES_WIDTH = 12  # at least; the word is in the fourth column
_MOST_WORDS = 1 << 20  # of one sentence, which is held in memory


def detect(source: Source) -> bool:
    """Sentences whose lines are numbered, tagged, or single words."""
    if source.wanted or not source.head:
        return False
    if marks_its_sentences(source):
        return True
    sentences = [rows for _, rows in _sentences(islice(source.text.lines(blank=True), 400))]
    rows = [cells for sentence in sentences for _, cells in sentence]
    if not rows:
        return False
    is_numbered = all(_is_numbered(sentence) for sentence in sentences)
    if is_numbered and len(rows[0]) == _CONLLU_WIDTH and not rows[0][1].isdigit():
        return "_" in rows[0] or _SUFFIX.search(source.suffix) is not None
    if len(sentences) < 2:
        return False
    if _SUFFIX.search(source.suffix):
        return True
    if len(rows) < 2 * len(sentences):
        return False  # a table with an empty line after every row

    # Under any other name, the words must be no ids, and the other columns no lengths.
    words = [word for sentence in sentences for word in _words(sentence)]
    if 4 * sum(bool(re.search(r"[\d/\\|]|\.\w{3}", word)) for word in words) > len(words):
        return False
    usual = [cells for cells in rows if len(cells) == len(rows[0])]
    if 10 * len(usual) < 9 * len(rows):
        return False
    if len(rows[0]) == 1:  # a script without spaces has a sentence on each line
        sentence_like = sum(bool(re.search(r"[^\0-\u2e7f]{5}|.{30}", word)) for word in words)
        return source.options.unit != "characters" and 10 * sentence_like < len(words)
    others = list(zip(*usual, strict=True))[1 + is_numbered :]
    if not is_numbered and any(is_number(cells[-1]) and not _are_few(cells) for cells in others):
        return False
    has_tags = any(re.match("[BIESLU]-", cell) for cells in others for cell in cells)
    return len(sentences) > 2 or has_tags


def _are_few(cells: tuple[str, ...]) -> bool:
    """Whether a column holds a few classes, by name or by a small number."""
    has_lengths = any(is_number(cell) and len(cell) > 2 for cell in set(cells))
    return 3 * len(set(cells)) <= len(cells) and not has_lengths


def read(source: Source, part: Part) -> None:
    """A sentence is an item, and its id is its position, from 1."""
    part.format, part.column, part.first_number = "a word on each line", "its sentences", 1
    count = counter(source.path, part)

    def convert(sentence: Sentence) -> Item:
        if len(sentence) > _MOST_WORDS:
            raise BadRow(f"a sentence of more words than the limit of {_MOST_WORDS:,}")
        words = _words(sentence)
        text = " ".join(words)
        return POSITION, len(words) if part.unit == "words" else count(text), text, None, None

    part.collect(source.path, _sentences(word_lines(source)), convert)


def _sentences(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Sentence]]:
    stripped = ((number, line.strip()) for number, line in lines)
    for is_filled, group in groupby(stripped, lambda row: bool(row[1])):
        rows = (row for row in group if is_filled and not _is_no_word(*row))
        # Where there are tabs, a word may hold a space.
        split = ((n, line.split("\t" if "\t" in line else None, 30)) for n, line in rows)
        sentence = list(islice(split, _MOST_WORDS + 1))
        if sentence and sentence[0][1][0] == "#" and _is_numbered(sentence[1:]):
            del sentence[0]  # a comment that has tabs too
        if sentence:
            yield sentence[0][0], sentence


def _is_no_word(number: int, line: str) -> bool:
    is_comment = line.startswith("# ") and ("\t" in line or not _TAG.fullmatch(line.split()[-1]))
    return bool(is_comment or _NO_WORD.match(line) or (number == 1 and _HEADER.match(line)))


def _is_numbered(sentence: Sentence) -> bool:
    """Whether the first column counts the words."""
    rows = [cells for _, cells in sentence if not _NOT_WHOLE.fullmatch(cells[0])][:2]
    numbers = [cells[0] for cells in rows]
    # A sentence of one word may be a number with its tag.
    return numbers in (["0"], ["1"], ["0", "1"], ["1", "2"]) and len(rows[0]) > 3 - len(numbers)


def _words(sentence: Sentence) -> list[str]:
    if _is_numbered(sentence):
        return [cells[1] for _, cells in sentence if not _NOT_WHOLE.fullmatch(cells[0])]
    first = sentence[0][1]
    column = 3 if len(first) >= _ONTONOTES_WIDTH and first[2] == "0" else 0
    return [cells[column] for _, cells in sentence]
