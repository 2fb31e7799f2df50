import numpy as np
import pytest

from batching.recipes.decoding.score import score
from batching.recipes.models.vocabulary import Vocabulary, frames_needed


def test_a_path_merges_repeats_and_drops_blanks():
    letters = Vocabulary.of("characters", ["ab  b", "a"])
    assert letters.encode(" ab\tb ").tolist() == [2, 3, 1, 3]
    assert letters.decode(np.array([1, 2, 2, 0, 2, 1, 0, 1, 3, 0])) == "aa b"
    words = Vocabulary.of("words", ["two one"])
    assert words.decode(np.array([1, 0, 1, 1, 2])) == "one one two"
    assert words.decode(np.array([0, 0])) == ""


def test_phones_mark_the_ends_of_words_and_decode_to_the_nearest():
    lexicon = {"O": [["OW"]], "OH": [["OW"]], "NO": [["N", "OW"]], "NINE": [["N", "AY", "N"]]}
    phones = Vocabulary.of("phones", ["O OH NO", "OH NINE"], lexicon | {"UNSAID": [["Z"]]})
    assert phones.tokens == ["AY", "N", "N_E", "OW_E"] and "UNSAID" not in phones.lexicon
    assert phones.encode("NO NINE").tolist() == [2, 4, 2, 1, 3]
    assert phones.decode(np.array([2, 4, 0, 4, 1, 1, 3])) == "NO OH NINE"  # OH is the commoner
    with pytest.raises(ValueError, match="1 of the 2 training words .* first 'YES'"):
        Vocabulary.of("phones", ["NO YES"], lexicon)


def test_equal_neighbours_need_a_frame_between_them():
    assert [frames_needed(np.array(each)) for each in ([], [1, 2, 1], [1, 1, 1])] == [0, 3, 5]


def test_errors_are_pooled_over_words_not_averaged_over_utterances():
    result = score(["a b c d", "e", ""], ["a x c d", "", "f g"], ["bus", "bus", "cafe"])
    assert (result["substitutions"], result["deletions"], result["insertions"]) == (1, 1, 2)
    assert result["wer"] == 4 / 5
    assert [each["wer"] for each in result["groups"].values()] == [2 / 5, None]
