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
# An id, a path, or a sentence in a script without spaces.
_NO_TOKEN = re.compile(r"[\d/\\|]|\.\w{3}|[^\0-\u2e7f]{5}|.{30}")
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
    is_conllu = len(rows[0]) == _CONLLU_WIDTH and _is_numbered(sentences[0]) and "_" in rows[0]
    if is_conllu or (len(sentences) > 1 and _SUFFIX.search(source.suffix)):
        return True

    # Under any other name, lines of one width come in groups, with no ids and no lengths.
    words = [word for sentence in sentences for word in _words(sentence)]
    odd_words = sum(bool(_NO_TOKEN.search(word)) for word in words)
    odd_rows = sum(len(cells) != len(rows[0]) for cells in rows)
    has_lengths = 10 * sum(is_number(c) and len(c) > 1 for row in rows for c in row[1:]) > len(rows)
    has_tags = any(re.match("[BIESLU]-", cell) for cells in rows for cell in cells[1:])
    in_groups = len(rows) >= 2 * len(sentences) and len(sentences) > (1 if has_tags else 2)
    is_even = 4 * odd_words <= len(words) and 10 * odd_rows <= len(rows)
    return in_groups and is_even and (has_tags or _is_numbered(sentences[0]) or not has_lengths)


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
