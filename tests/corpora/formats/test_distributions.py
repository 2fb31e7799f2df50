"""Corpora as their makers ship them: CHiME-4, LibriSpeech, Common Voice and LJSpeech."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from batching.corpora import read_corpus
from batching.corpora.formats.chime4 import clean_dot

from ..checks import items, read, refusal, samples
from ..trees import chime4_tree, librispeech_tree, write, write_audio

AUDIO = Path("c/data/audio/16kHz")


def contents(corpus):
    return dict(zip(corpus.ids, zip(corpus.lengths, corpus.texts, strict=True), strict=True))


@pytest.mark.slow
def test_chime4_has_each_utterance_once():
    expected = chime4_tree("c")
    for path in ("c", "c/data", "c/data/annotations", AUDIO / "isolated"):
        assert contents(read_corpus(path)) == expected
    corpus = read_corpus("c/data/annotations/tr05_simu.json")
    assert corpus.labels["environment"] == ["BUS", "CAF", "PED", "STR"]
    assert corpus.locate_audio(1).path.endswith("tr05_caf_simu/011_011C0101_CAF.CH5.wav")
    assert len(corpus.load_audio(1)) == 16000 * 0.7
    assert read_corpus(AUDIO / "isolated/et05_ped_real").ids == ["M05_440C0102_PED_REAL"]
    assert "six sets" in refusal("c/data/annotations/dt05_bth.json")


@pytest.mark.slow
def test_chime4_sets_and_channels():
    chime4_tree("c")
    corpus = read_corpus("c", split="tr05_*", channels="all")
    assert len(corpus) == 48 and set(corpus.labels["split"]) == {"tr05_real", "tr05_simu"}
    assert corpus.ids[:2] == ["F02_011C0100_BUS.CH1_REAL", "F02_011C0100_BUS.CH2_REAL"]
    assert set(read_corpus("c", channels="1,3").labels["channel"]) == {"1", "3"}
    assert "--channels" in refusal("c", channels=0)
    assert "--split takes tr05_real" in refusal("c", split="train")


def test_chime4_one_channel_track_from_its_folder_or_its_lists():
    chime4_tree("c", sets=["tr05_real", "dt05_real"])
    assert len(read_corpus(AUDIO / "isolated_1ch_track")) == 4
    copy = samples(AUDIO / "isolated_1ch_track/dt05_caf_real/F01_050C0101_CAF.wav")
    for _ in range(2):
        corpus = read_corpus("c", channels="1ch", split="*")
        assert corpus.labels["channel"] == list("55551345")
        np.testing.assert_array_equal(corpus.load_audio(5), copy)
        shutil.rmtree(AUDIO / "isolated_1ch_track", ignore_errors=True)


def test_chime4_annotations_alone():
    expected = chime4_tree("c", sets=["tr05_simu"])
    shutil.rmtree("c/data/audio"), shutil.rmtree("c/data/WSJ0")
    corpus = read_corpus("c")
    assert items(corpus) == {key: seconds for key, (seconds, _) in expected.items()}
    assert "texts come from the annotations" in corpus.describe()


def test_dot_markup():
    marked = r"[tap] It\'s [<a] the [b>] U\. S\. . ~ [c/] <one> [/c] \.PERIOD"
    assert clean_dot(marked) == "<NOISE> IT'S THE U. S. ONE .PERIOD"


def test_librispeech():
    expected = librispeech_tree("c")
    corpus = read_corpus("c")
    assert contents(corpus) == expected
    assert "splits: dev-clean, test-clean, train-clean-100" in corpus.describe()
    assert read_corpus("c", split="train-*").ids == read_corpus("c/train-clean-100").ids
    assert read_corpus("c/dev-clean/20/198/20-198.trans.txt").labels["split"] == ["dev-clean"] * 3


def test_librispeech_with_something_missing():
    librispeech_tree("c")
    Path("c/dev-clean/20/198/20-198-0001.flac").unlink()
    assert "20-198.trans.txt, line 2: no audio file" in refusal("c")
    Path("c/test-clean/21/198/21-198.trans.txt").unlink()
    assert "21-198-0000.flac: no transcript" in refusal("c", split="test-clean")
    assert "skipped 4 bad items" in read_corpus("c", skip_bad=True).describe()


HEADER = "client_id\tpath\tsentence_id\tsentence\tage\n"
ROWS = ['u\tcv_1.mp3\ts\t"Well, he said\t\n', 'u\tcv_2.mp3\ts\t"Yes."\t\n']


@pytest.mark.parametrize(
    ("name", "header"), [("clip_durations.tsv", "clip\tduration[ms]\n"), ("times.txt", "")]
)
def test_common_voice(name, header):
    write(f"en/{name}", header + "cv_9.mp3\t9000\ncv_2.mp3\t2500\ncv_1.mp3\t1044\n")
    write("en/validated.tsv", HEADER + "".join(ROWS)), write("en/train.tsv", HEADER + ROWS[1])
    write("en/reported.tsv", "sentence\treason\nx\ty\n")
    corpus = read_corpus("en")
    assert contents(corpus) == {"cv_1": (1.044, '"Well, he said'), "cv_2": (2.5, '"Yes."')}
    assert f"Common Voice, lengths from {name}, in seconds" in corpus.describe()
    assert read_corpus("en", split="train").ids == read_corpus("en/train.tsv").ids == ["cv_2"]
    assert "duplicate id" in refusal("en/train.tsv", "en/validated.tsv")


def test_common_voice_as_a_spreadsheet_saves_it():
    write("en/clip_durations.TSV", "clip\tduration[ms]\tnote\ncv_1.mp3\t1.044\tchecked\n")
    assert read("en/train.tsv", HEADER + ROWS[0]).lengths.tolist() == [1.044]


def test_the_annotations_of_chime4_are_not_checked_against_other_audio():
    chime4_tree("c", sets=["dt05_real"])
    for path in AUDIO.rglob("*.CH5.wav"):
        write_audio(path, 2)
    assert len(read_corpus("c").load_audio(0)) == 32000


def test_common_voice_of_other_releases():
    write_audio("en/clips/cv_1.mp3", 1)
    corpus = read("en/train.tsv", HEADER + ROWS[0])
    assert corpus.lengths[0] == len(corpus.load_audio(0)) / 16000 == pytest.approx(1, abs=0.1)
    spontaneous = "client_id\taudio_file\tduration_ms\ttranscription\nu\tss-1.mp3\t1500\thi\n"
    assert contents(read("ss/ss-corpus-en.tsv", spontaneous)) == {"ss-1": (1.5, "hi")}


def test_ljspeech():
    write_audio("lj/wavs/LJ1.wav", 0.5), write_audio("lj/wavs/LJ2.wav", 1)
    write("lj/metadata.csv", 'LJ1|"In 1, text|"In one, text\nLJ2|B|B\n')
    assert contents(read_corpus("lj")) == {"LJ1": (0.5, '"In one, text'), "LJ2": (1, "B")}
