"""A lexicon that was copied from a web page."""

import pytest

from batching.recipes.decoding.lexicon import read_lexicon
from tests.corpora.trees import write


@pytest.mark.parametrize("line", ["BE\xa0B\xa0IY", "BE B\xa0IY"])
def test_no_break_spaces_between_fields_are_refused(line, tmp_path):
    with pytest.raises(ValueError, match="line 2: no-break"):
        read_lexicon(write(tmp_path / "lexicon", f"TO T UW\n{line}\n"))


@pytest.mark.parametrize("content", ["TO\xa0BE\n", "TO\xa0BE T UW B IY\n"])
def test_a_word_may_hold_one(content, tmp_path):
    assert list(read_lexicon(write(tmp_path / "lexicon", content))) == ["TO\xa0BE"]
