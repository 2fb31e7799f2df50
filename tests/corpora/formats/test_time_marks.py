import pytest

from batching.corpora import read_corpus
from tests.corpora.checks import items, read, refusal
from tests.corpora.trees import write, write_audio

# Each marks two spans, of 1.5 and 0.25 seconds.
FILES = {
    "a.rttm": "SPKR-INFO m 1 <NA> <NA> <NA> unknown ann <NA>\n"
    "SPEAKER m 1 10.0 1.5 <NA> <NA> ann <NA> <NA>\nSPEAKER m 1 10.0 0.25 <NA> <NA> bo <NA>\n",
    "a.stm": ";; a comment\nm A ann 1.0 2.5 <o,f0,male> good day\n"
    "m A gap 2.5 3.0 <o,,unknown> ignore_time_segment_in_scoring\nm A bo 3.0 3.25 <unk> 7\n",
    "a.ctm": "m 1 1.00 1.50 good 0.9\nm 1 * * <ALT_BEGIN>\nm 1 3.00 0.25 1984 0.5\n",
    "a.lab": "        0 15000000 sil -12.5\n 15000000 17500000 a -3.25\n",
    "a.mlf": '#!MLF!#\n"*/a.lab"\n0 15000000 sil\n.\n"*/b.lab"\n0 2500000 a\n.\n',
    "seconds.lab": "0.000 1.500 C:maj\n1.500 1.750 N\n",
    "labels.txt": "1,000000\t2,500000\tgood day\n\\\t100,0\t900,0\n3,000000\t3,250000\t\n",
    "a.srt": "1\n00:59:59,000 --> 01:00:00,500\n<i>good</i>\nday\n"
    "2\n01:00:01,000 --> 01:00:01,250 X1:4 X2:9\n12\n",
    "a.vtt": "WEBVTT\n\nNOTE made at 10:30\n\nintro\n00:01.000 --> 00:02.500 align:start\n"
    "<v Ann>good day\n\n00:00:03.000 --> 00:00:03.250\n12\n",
}


@pytest.mark.parametrize("renamed", [None, "export.txt", "segments.dat"])
@pytest.mark.parametrize("name", FILES)
def test_each_format_under_any_name(name, renamed):
    corpus = read(renamed or name, FILES[name])
    assert (corpus.lengths.tolist(), corpus.unit) == ([1.5, 0.25], "seconds")


def test_ids_texts_and_labels():
    turns = read("a.rttm", FILES["a.rttm"])
    assert turns.ids == ["a.rttm:2", "a.rttm:3"]
    assert turns.labels == {"recording": ["m", "m"], "speaker": ["ann", "bo"]}
    assert "are no items" in turns.describe()
    assert read("a.stm", FILES["a.stm"]).texts == ["good day", "<unk> 7"]
    assert read("b.srt", "1\n0:01,0 --> 0:02,0\nroom\n12").texts == ["room 12"]
    for name in ("a.srt", "a.vtt"):
        assert read(name, FILES[name]).texts == ["good day", "12"]


def test_timit_counts_samples():
    corpus = read("sa1.PHN", "0 3200 h#\n3200 4800 sh\n")
    assert (corpus.lengths.tolist(), corpus.unit) == ([3200, 1600], "samples")


def test_a_folder_of_marks_is_read_unless_it_holds_audio():
    write("c/x/a.lab", FILES["a.lab"]), write("c/y/a.lab", "0 5000000 o\n")
    expected = {"x/a.lab:1": 1.5, "x/a.lab:2": 0.25, "y/a.lab:1": 0.5}
    assert items(read_corpus("c")) == expected
    write_audio("c/x/a.wav", 2)
    assert items(read_corpus("c")) == {"x/a.wav": 2}
    assert items(read_corpus("c", format="htk")) == expected


@pytest.mark.parametrize(
    ("name", "line", "cause"),
    [
        ("a.rttm", "SPEAKER m 1 12.0 -1.0 <NA> <NA> bo <NA>", "not a length"),
        ("a.rttm", "SPEAKER m 1 12.0 <NA> <NA> <NA> bo <NA>", "does not mark a span"),
        ("a.stm", "m A bo 9.0 8.0 late", "before its start"),
        ("a.srt", "01:00:05,000 -> 01:00:06,000", "does not mark a span"),
        ("a.srt", "01:00:05,000 --> 01:00:66,000", "not a length"),
    ],
)
def test_a_bad_mark_is_placed_and_can_be_skipped(name, line, cause):
    message = refusal(write(name, f"{FILES[name]}{line}\n"))
    assert f"line {FILES[name].count(chr(10)) + 1}: " in message and cause in message
    assert read_corpus(name, skip_bad=True).lengths.tolist() == [1.5, 0.25]


@pytest.mark.parametrize("name", ["a.txt", "a.tsv"])
def test_a_header_makes_labels_a_table(name):
    rows = "".join(f"{i}.25\t{i}.75\tgood day\n" for i in range(5))
    assert read(name, "start\tend\ttext\n" + rows).lengths.tolist() == [0.5] * 5


def test_a_start_is_not_taken_for_an_id():
    assert "--column" in refusal(write("a.csv", "1.5,2.5,good\n3.5,4.25,day\n"))


def test_kaldi_segments_with_a_channel_are_not_a_ctm():
    assert items(read("segments", "a 1 1.0 2.5 A\nb 1 3.0 3.25 A\n")) == {"a": 1.5, "b": 0.25}
