from collections import Counter
from pathlib import Path

import pytest

from batching.corpora import read_corpus
from tests.corpora.checks import items, refusal
from tests.corpora.trees import sphinx_tree, write, write_audio
from tests.support import need, shared


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".sph"])
def test_lengths_texts_and_audio(suffix):
    expected = sphinx_tree("an4", suffix=suffix)
    corpus = read_corpus("an4", split="*")
    assert items(corpus) == pytest.approx({key: each[0] for key, each in expected.items()})
    assert corpus.texts == [expected[key][1] for key in corpus.ids]
    assert corpus.labels["speaker"] == [key.split("-")[1] for key in corpus.ids]
    assert Counter(corpus.labels["split"]) == {"train": 6, "test": 4}
    need("soxr")
    assert len(corpus.load_audio(0, 8000)) == 4800


def test_each_way_to_name_a_split():
    sphinx_tree("an4")
    expected = list(read_corpus("an4", split="test").ids)
    assert len(expected) == 4
    assert list(read_corpus("an4/etc", split="test").ids) == expected
    for name in ("an4_test.fileids", "an4_test.transcription"):
        assert list(read_corpus(f"an4/etc/{name}").ids) == expected
    assert "--split takes test, train" in refusal("an4", split="dev")


def two_files(transcription=None):
    for name in "ab":
        write_audio(f"wav/anna/{name}.wav", 0.5)
    if transcription is not None:
        write("etc/x.transcription", transcription)
    return write("etc/x.fileids", "anna/a\r\nanna\\b.wav\r\n")


def test_transcripts_are_matched_by_id_and_lose_their_marks():
    corpus = read_corpus(two_files("<s> <sil> A(2) ++UM++ (B) </s> (b)\n(anna/a)\n"))
    assert dict(zip(corpus.ids, corpus.texts, strict=True)) == {"anna/a": "", "b": "A (B)"}


def test_a_list_needs_no_transcription():
    assert read_corpus(two_files()).texts is None


@pytest.mark.parametrize(
    ("transcription", "message", "left"),
    [
        ("A (a)\n", "x.fileids, line 2: x.transcription has no line that ends in (b)", 1),
        ("A (a)\nB (b)\nC (c)\n", "x.transcription, line 3: x.fileids does not list 'c'", 2),
        ("A (a)\nB\n", "x.transcription, line 2: the line does not end in its (id)", 1),
        ("A (a)\nB (b)\nC (a)\n", "line 3: duplicate id 'a', first at line 1", 2),
    ],
)
def test_lists_that_disagree_are_refused(transcription, message, left):
    assert message in refusal(two_files(transcription))
    assert len(read_corpus("etc/x.fileids", skip_bad=True)) == left


def test_audio_elsewhere_is_asked_for_and_found():
    path = two_files()
    Path("wav").rename("moved")
    assert "line 1: this Sphinx list names 'anna/a'" in refusal(path)
    assert items(read_corpus(path, audio_root="moved")) == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize("name", ["a.transcription", "a.trn"])
def test_a_transcription_alone_gives_its_words(name):
    write(name, "<s> YES SIR(2) </s> (u1)\n<s> ++NOISE++ NO </s> (u2)\n")
    for unit, expected in [(None, [2, 1]), ("words", [2, 1]), ("characters", [7, 2])]:
        corpus = read_corpus(name, unit=unit)
        assert (corpus.ids, corpus.lengths.tolist()) == (["u1", "u2"], expected)
    write("a.fileids", "absent/u1\nabsent/u2\n")
    assert read_corpus(name, unit="words").lengths.tolist() == [2, 1]


def test_an4():
    corpus = read_corpus(shared("data/an4"), split="test")
    assert (len(corpus), sum(len(text.split()) for text in corpus.texts)) == (130, 773)
    assert len(set(corpus.labels["speaker"])) == 10
