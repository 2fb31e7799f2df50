import gzip
import os

import numpy as np
import pytest

from batching.corpora import CorpusError, read_corpus

from ..checks import items, read, refusal, samples
from ..trees import write, write_audio


def test_files_are_joined_by_key():
    write("d/utt2dur", "007 1.5 \nNA\t2\n"), write("d/utt2num_frames", "NA 198\n007 148\n")
    write("d/text.gz", gzip.compress(b"NA\n007 good  day \n"))
    write("d/split2/1/utt2dur", "007 1.5\n"), write("d/frame_shift", "0.02\n")
    corpus = read_corpus("d")
    assert (items(corpus), corpus.texts) == ({"007": 1.5, "NA": 2}, ["good  day", ""])
    for frames in (read_corpus("d", unit="frames"), read_corpus("d/utt2num_frames")):
        assert (items(frames), frames.unit) == ({"NA": 198, "007": 148}, "frames")
        assert "0.02 s apart" in frames.describe()
    assert items(read_corpus("d/text.gz")) == {"NA": 0, "007": 2}


@pytest.mark.parametrize(
    ("name", "unit"),
    [("feats.len", "frames"), ("utt2num_samples", "samples"), ("utt2dur.train", "seconds")],
)
def test_single_files(name, unit):
    corpus = read(name, "a 100\nb 200\n")
    assert (items(corpus), corpus.unit) == ({"a": 100, "b": 200}, unit)


def test_segments():
    whole = samples(write_audio("audio/r 1.wav", 2, channels=2))
    write("data/d/wav.scp", "r audio/r 1.wav \n")
    write("data/d/segments", "a r 0.1 0.4 1\nb r 1.5 -1\n")
    for path in ("data/d", "data/d/segments", "data/d/wav.scp"):
        assert items(read_corpus(path)) == {"a": 0.3, "b": 0.5}
    corpus = read_corpus("data/d", channels="mean")
    np.testing.assert_array_equal(corpus.load_audio(0), whole[1600:6400, 1])
    np.testing.assert_allclose(corpus.load_audio(1), whole[24000:].mean(axis=1))
    os.remove("audio/r 1.wav"), write("data/d/reco2dur", "r 2\n")
    assert items(read_corpus("data/d")) == {"a": 0.3, "b": 0.5}


@pytest.mark.parametrize("line", ["b r 2 1", "b r 1", "b r x 2", "b r 0 -1", "a r 1 2"])
def test_a_bad_segment(line):
    assert "segments, line 2: " in refusal(write("segments", f"a r 0 1\n{line}\nc r 2 3\n"))
    assert items(read_corpus("segments", skip_bad=True)) == {"a": 1, "c": 1}


def test_a_command_runs_only_when_allowed():
    write_audio("a.wav", 0.5), write("d/wav.scp", "a touch ran; cat a.wav |\n")
    assert "wav.scp, line 1" in refusal("d") and "--allow-commands" in refusal("d")
    with pytest.raises(CorpusError, match="--allow-commands"):
        read("d/utt2dur", "a 0.5\n").load_audio(0)
    assert not os.path.exists("ran")
    corpus = read_corpus("d/wav.scp", allow_commands=True)
    assert items(corpus) == {"a": 0.5} and os.path.exists("ran")
    np.testing.assert_array_equal(corpus.load_audio(0), samples("a.wav"))
    failing = write("e/wav.scp", "a echo no disk >&2; exit 3 |\n")
    assert "status 3: no disk" in refusal(failing, allow_commands=True)


def test_offsets_are_not_lengths():
    assert "byte offsets" in refusal(write("d/feats.scp", "a x.ark:15\nb x.ark:900\n"))
    assert "feat-to-len" in refusal("d")


@pytest.mark.parametrize(
    ("name", "shape", "length", "unit"),
    [
        ("speech_shape", "48000", 48000, "samples"),
        ("speech_shape", "48000,2", 48000, "samples"),
        ("speech_shape", "298,80", 298, "frames"),
        ("text_shape.bpe", "19,58", 19, "tokens"),
    ],
)
def test_espnet_shapes(name, shape, length, unit):
    corpus = read(name, f"a {shape}\n")
    assert (items(corpus), corpus.unit) == ({"a": length}, unit)


def test_espnet_statistics_folder():
    for name in ("train/speech_shape", "train/text_shape", "logdir/stats.1/train/speech_shape"):
        write(f"stats/{name}", "a 800\n" if "speech" in name else "a 3\n")
    write("stats/valid/speech_shape", "b 900\n")
    assert items(read_corpus("stats")) == {"a": 800, "b": 900}
    assert items(read_corpus("stats/train")) == {"a": 800}


def test_a_renamed_shape_file_is_not_read_as_decimals():
    assert items(read("lengths", "a 298,80\nb 12,80\nc 7,80\n")) == {"a": 298, "b": 12, "c": 7}
