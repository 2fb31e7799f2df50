import numpy as np

from recipes.score import score
from recipes.text import Vocabulary, frames_needed


def test_a_path_merges_repeats_and_drops_blanks():
    letters = Vocabulary.of("characters", ["ab  b", "a"])
    assert letters.encode(" ab\tb ").tolist() == [2, 3, 1, 3]
    assert letters.decode(np.array([1, 2, 2, 0, 2, 1, 0, 1, 3, 0])) == "aa b"
    words = Vocabulary.of("words", ["two one"])
    assert words.decode(np.array([1, 0, 1, 1, 2])) == "one one two"
    assert words.decode(np.array([0, 0])) == ""


def test_equal_neighbours_need_a_frame_between_them():
    assert [frames_needed(np.array(each)) for each in ([], [1, 2, 1], [1, 1, 1])] == [0, 3, 5]


def test_errors_are_pooled_over_words_not_averaged_over_utterances():
    result = score(["a b c d", "e", ""], ["a x c d", "", "f g"], ["bus", "bus", "cafe"])
    assert (result["substitutions"], result["deletions"], result["insertions"]) == (1, 1, 2)
    assert result["wer"] == 4 / 5
    assert [each["wer"] for each in result["groups"].values()] == [2 / 5, None]
