"""NeMo, SpeechBrain, fairseq and WeNet."""

import json
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from batching.corpora import read_corpus

from ..checks import items, json_lines, read, refusal, samples
from ..trees import write, write_audio


def test_nemo():
    whole = samples(write_audio("m/a.wav", 2))
    write("m/a.txt", "from a file\n")
    rows = json_lines(
        {"audio_filepath": "a.wav", "duration": 0.5, "offset": 1, "text": "x", "uniq_id": None},
        {"audio_filepath": "a.wav", "duration": None, "offset": 1.25, "text_filepath": "a.txt"},
        {"audio_filename": ["a.wav", "b.wav"], "duration": 0, "normalized_text": "z"},
        {"audio_filepath": "c.wav", "duration": 3, "_skipme": True},
    )
    corpus = read("m/train.json", rows)
    assert items(corpus) == {"a.wav@1": 0.5, "a.wav@1.25": 0.75, "a.wav": 2}
    assert corpus.texts == ["x", "from a file", "z"]
    assert "NeMo" in corpus.describe() and "_skipme: 1" in corpus.describe()
    np.testing.assert_array_equal(corpus.load_audio(0), whole[16000:24000])


def test_from_audio_overrules_a_manifest():
    write_audio("a.wav", 2)
    row = {"audio_filepath": "a.wav", "duration": 1}
    corpus = read("m.json", json_lines(row, row | {"offset": 1.5}), from_audio=True)
    assert items(corpus) == {"a.wav": 2, "a.wav@1.5": 0.5}


def test_speechbrain_csv():
    whole = samples(write_audio("root/a.wav", 1))
    table = (
        'ID, duration, wav, wav_format, wav_opts, wrd\n007, 1.0, $data_root/a.wav, wav, , "A, B"\n'
    )
    corpus = read("train.csv", table, audio_root="root")
    assert (items(corpus), corpus.texts) == ({"007": 1}, ["A, B"])
    assert "SpeechBrain CSV" in corpus.describe()
    np.testing.assert_array_equal(corpus.load_audio(0), whole)


def test_speechbrain_json():
    whole = samples(write_audio("root/a.wav", 1))
    part = {"file": "{x}/a.wav", "start": 8000, "stop": 12000}
    rows = {"a": {"wav": "{x}/a.wav", "length": "1.0"}, "b": {"wav": part, "length": 0.25}}
    for indent in (None, 2):
        corpus = read("train.json", json.dumps(rows, indent=indent), audio_root="root")
        assert (items(corpus), corpus.unit) == ({"a": 1, "b": 0.25}, "seconds")
        np.testing.assert_array_equal(corpus.load_audio(1), whole[8000:12000])


def test_speechbrain_chunks_do_not_take_the_whole_files_duration():
    whole = samples(write_audio("a.wav", 2))
    table = "ID,duration,wav,start,stop\na0,2.0,a.wav,0,16000\na1,2.0,a.wav,16000,24000\n"
    corpus = read("train.csv", table)
    assert (items(corpus), corpus.unit) == ({"a0": 16000, "a1": 8000}, "samples")
    assert "placeholder" not in corpus.describe()
    np.testing.assert_array_equal(corpus.load_audio(1), whole[16000:24000])
    for options in ({"per_second": 16000}, {"from_audio": True}):
        assert items(read_corpus("train.csv", **options)) == {"a0": 1, "a1": 0.5}


def test_fairseq_wav2vec():
    write_audio("audio/x/a.flac", 0.5)
    write("train.tsv", f"{Path('audio').absolute()}\nx/a.flac\t8000\ny/a.flac\t9000\n")
    write("train.ltr", "A | B C |\n\n")
    corpus = read_corpus("train.tsv")
    assert (items(corpus), corpus.unit) == ({"x/a.flac": 8000, "y/a.flac": 9000}, "samples")
    assert corpus.texts == ["A BC", ""] and len(corpus.load_audio(0)) == 8000
    write("train.wrd", "A BC\n")
    assert "train.wrd: the count of lines is 1, but 2" in refusal("train.tsv")
    assert "line 2: 'NaN'" in refusal(write("b.tsv", "/root\na.wav\tNaN\nb.wav\t9\nc.wav\t9\n"))
    resaved = read("c.tsv", '"/root";\n"a.wav";16000.0\n')
    assert (items(resaved), resaved.unit) == ({"a.wav": 16000}, "samples")


@pytest.mark.parametrize(
    ("audio", "count", "unit"),
    [("a.npy", 300, "frames"), ("a.wav", 48000, "samples"), ("a.zip:12:345", 300, "units")],
)
def test_fairseq_speech_to_text(audio, count, unit):
    corpus = read("a.tsv", f'id\taudio\tn_frames\ttgt_text\na\t{audio}\t{count}\t"Hi."\n')
    assert (items(corpus), corpus.unit, corpus.texts) == ({"a": count}, unit, ['"Hi."'])


def test_fairseq_audio_in_a_zip_file():
    content = write_audio("a.flac", 0.5).read_bytes()
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.flac", content)
    place = f"a.zip:{Path('a.zip').read_bytes().index(content)}:{len(content)}"
    corpus = read("a.tsv", f"id\tsrc_audio\tsrc_n_frames\ttgt_n_frames\na\t{place}\t50\t70\n")
    assert items(corpus) == {"a": 50}
    np.testing.assert_array_equal(corpus.load_audio(0), samples("a.flac"))


def test_wenet():
    whole = samples(write_audio("a.wav", 2))
    rows = [{"key": "a", "wav": "a.wav", "txt": "你好"}]
    rows.append({"key": "b", "wav": "a.wav", "txt": "", "start": 0.5, "end": 0.75})
    write("d/data.list", json_lines(*rows))
    corpus = read_corpus("d")
    assert (items(corpus), corpus.texts) == ({"a": 2, "b": 0.25}, ["你好", ""])
    np.testing.assert_array_equal(corpus.load_audio(1), whole[8000:12000])


@pytest.mark.parametrize("key", [None, "", [1]])
def test_a_row_without_an_id_does_not_shift_the_others(key):
    rows = ({"key": name, "wav": "a.wav", "end": end} for name, end in ((key, 1), ("b", 2)))
    assert items(read("data.list", json_lines(*rows), skip_bad=True)) == {"b": 2}


def test_wenet_shards():
    with tarfile.open("s0.tar", "w") as shard:
        for key, seconds in (("a", 0.5), ("b", 1)):
            (
                shard.add(write(f"{key}.txt", key.upper())),
                shard.add(write_audio(f"{key}.wav", seconds)),
            )
    corpus = read("data.list", "s0.tar\n")
    assert (items(corpus), corpus.texts) == ({"a": 0.5, "b": 1}, ["A", "B"])
    np.testing.assert_array_equal(corpus.load_audio(1), samples("b.wav"))
    assert "data.list, line 2: no shard" in refusal(write("data.list", "s0.tar\ns1.tar\n"))
