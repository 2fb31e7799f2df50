import json
import os
import stat
from pathlib import Path

import numpy as np
import pytest
import soundfile

from batching.corpora import CorpusError, read_corpus
from tests.support import need, shared

from .checks import items, json_lines, read, refusal, samples
from .trees import write, write_audio


@pytest.fixture
def opened(monkeypatch):
    """The names of the audio files that get opened."""
    names, real = [], soundfile.SoundFile

    def spy(file, *args, **options):
        names.append(os.path.basename(os.fsdecode(file)))
        return real(file, *args, **options)

    monkeypatch.setattr(soundfile, "SoundFile", spy)
    return names


def test_a_folder_of_mixed_audio():
    write_audio("c/a/1.wav", 0.5, 8000)
    write_audio("c/b/1.WAV", 0.25, 44100, channels=2)
    write_audio("c/b/é [2].flac", 1)
    write("c/a/._1.wav", "left by macOS"), write("c/notes.txt", "x")
    os.symlink("..", "c/a/loop")
    corpus = read_corpus("c")
    assert items(corpus) == {"a/1.wav": 0.5, "b/1.WAV": 0.25, "b/é [2].flac": 1}
    assert "not read: notes.txt" in corpus.describe()
    assert read_corpus("c", split="a").ids == ["a/1.wav"]
    assert items(read_corpus("c/a/1.wav")) == {"1.wav": 0.5}
    assert items(read("c/list.txt", "a/1.wav\nb/1.WAV\n")) == {"a/1.wav": 0.5, "b/1.WAV": 0.25}


@pytest.mark.slow
def test_the_real_digits():
    corpus = read_corpus(shared("data/fsdd/recordings"))
    assert len(corpus) == 3000
    assert corpus.lengths[1234] == len(corpus[1234]["audio"]) / 8000


@pytest.mark.parametrize("content", [b"", b"RIFF\0\0\0\0WAVE", b"not audio at all"])
def test_unreadable_audio_is_named_and_can_be_skipped(content):
    write_audio("c/a.wav", 0.5), write("c/b.wav", content)
    os.mkfifo("c/c.wav")
    assert "unreadable audio" in refusal("c") and "b.wav" in refusal("c")
    corpus = read_corpus("c", skip_bad=True)
    assert corpus.ids == ["a.wav"] and "skipped 2 bad items" in corpus.describe()


def test_a_second_run_reads_only_what_changed(opened):
    write_audio("c/a.wav", 0.5), write_audio("c/b.wav", 0.5)
    read_corpus("c")
    write_audio("c/b.wav", 1, rate=8000)  # the same size
    write_audio("c/new.wav", 2)
    opened.clear()
    assert items(read_corpus("c")) == {"a.wav": 0.5, "b.wav": 1, "new.wav": 2}
    assert sorted(opened) == ["b.wav", "new.wav"]
    opened.clear()
    read_corpus("c", cache=False)
    assert len(opened) == 3
    assert sorted(os.listdir("c")) == ["a.wav", "b.wav", "new.wav"]  # so it may be read-only


def test_a_cache_that_is_of_no_use_is_only_mentioned(monkeypatch):
    write_audio("c/a.wav", 0.5)
    read_corpus("c")
    (cache,) = Path(os.environ["BATCHING_CACHE_DIR"]).iterdir()
    for content, said in ((json.dumps({"version": 9}), "unknown version 9"), ("{", "damaged")):
        cache.write_text(content)
        assert said in read_corpus("c").describe()
    monkeypatch.setenv("BATCHING_CACHE_DIR", str(write("file", "") / "cache"))
    assert "nothing cached" in read_corpus("c").describe()


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_only_its_owner_reads_the_cache_also_one_that_was_left_open(monkeypatch):
    monkeypatch.delenv("BATCHING_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("xdg"))
    write_audio("c/a.wav", 0.5)
    read_corpus("c")
    (cache,) = Path("xdg/batching").iterdir()
    assert [mode("xdg"), mode("xdg/batching"), mode(cache)] == [0o700, 0o700, 0o600]

    of_another_corpus = write("xdg/batching/headers-0.json", "{}")
    for path in (cache, of_another_corpus, cache.parent):
        path.chmod(0o755)
    read_corpus("c")
    assert [mode(cache.parent), mode(cache), mode(of_another_corpus)] == [0o700, 0o600, 0o600]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_cache_folder_that_the_user_chose_keeps_its_mode():
    folder = Path(os.environ["BATCHING_CACHE_DIR"])
    folder.chmod(0o755)
    read_corpus(write_audio("a.wav", 0.5))
    assert [mode(path) for path in (folder, *folder.iterdir())] == [0o755, 0o600]


def test_the_progress_bar(capsys):
    write_audio("c/a.wav", 0.5)
    read_corpus("c")
    assert capsys.readouterr().err == ""
    read_corpus("c", progress=True)
    assert "Reading headers" in capsys.readouterr().err


def test_resampling_keeps_the_pitch():
    need("soxr")
    soundfile.write("a.wav", 0.5 * np.sin(2 * np.pi * 440 * np.arange(44100) / 44100), 44100)
    audio = read_corpus("a.wav").load_audio(0, 16000)
    assert (audio.shape, audio.dtype) == ((16000,), np.float32)
    assert np.abs(np.fft.rfft(audio)).argmax() == 440


@pytest.mark.parametrize("path", ["/mnt/old/s1/a.wav", "D:\\data\\s1\\a.wav", "$root/s1/a.wav"])
def test_paths_of_another_machine(path):
    write_audio("here/s1/a.wav", 0.5), write_audio("here/a.wav", 0.1)
    corpus = read("m.jsonl", json_lines({"path": path, "duration": 9}))
    assert items(corpus) == {path: 9}
    with pytest.raises(CorpusError, match=r"m.jsonl, line 1: no audio file .*--audio-root"):
        corpus.load_audio(0)
    assert read_corpus("m.jsonl", audio_root="here", from_audio=True).lengths[0] == 0.5


def test_audio_is_found_after_a_change_of_folder():
    write_audio("c/a.wav", 0.5)
    corpora = read_corpus("c"), read("c/m.csv", "file,duration\na.wav,0.5\n")
    os.chdir("c")
    assert [len(corpus.load_audio(0)) for corpus in corpora] == [8000, 8000]


def test_a_segment_beyond_the_end_is_not_cut_short_silently():
    write_audio("a.wav", 1)
    corpus = read("m.csv", "wav,start,end\na.wav,0.5,1.01\na.wav,0.75,3\n")
    assert len(corpus.load_audio(0)) == 8000
    with pytest.raises(CorpusError, match=r"line 3: .* ends at 1 s"):
        corpus.load_audio(1)


@pytest.mark.parametrize("tag", [b"", b"ID3\3\0\0\0\0\2\0" + bytes(256)])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (44100, 1), (48000, 2)])
@pytest.mark.parametrize("loud", ["start", "end"])
def test_an_mp3_that_states_no_length(loud, rate, channels, tag):
    need("av")
    sound = np.zeros((2 * rate, channels))
    noisy = slice(rate // 4) if loud == "start" else slice(rate, None)
    sound[noisy] = np.random.RandomState(0).uniform(-0.5, 0.5, (len(sound[noisy]), 1))
    soundfile.write("whole.mp3", sound, rate)
    assert read_corpus("whole.mp3").lengths[0] == 2
    data = Path("whole.mp3").read_bytes()
    write("a.mp3", tag + data[data.index(data[:2], 4) :])  # without the Xing frame
    assert abs(soundfile.info("a.mp3").duration - 2) > 0.5
    corpus = read_corpus("a.mp3")
    assert 2 <= corpus.lengths[0] < 2.2  # the encoder's padding is no longer known
    loaded = corpus.load_audio(0)
    assert len(loaded) == round(corpus.lengths[0] * rate)
    assert np.square(loaded).sum() == pytest.approx(
        np.square(read_corpus("whole.mp3").load_audio(0)).sum(), rel=0.02
    )


def test_a_segment_of_a_gsm_file():
    soundfile.write("a.wav", 0.5 * np.sin(np.arange(16000) ** 1.2 / 30), 8000, subtype="GSM610")
    assert items(read_corpus("a.wav")) == {"a.wav": 2}
    corpus = read("m.csv", "wav,start,end\na.wav,0.5,1\n")
    np.testing.assert_array_equal(corpus.load_audio(0), samples("a.wav")[4000:8000])
