"""Audio that libsndfile cannot measure, audio that is not what it claims, and channels."""

import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from batching.corpora import CorpusError, read_corpus
from tests.support import need

from .checks import items, json_lines, read, refusal, samples
from .trees import write, write_audio

RATE = 16000
CHIRP = (0.5 * np.sin(np.arange(3 * RATE) ** 1.4 / 200)).astype(np.float32)


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def encode(name, container, codec, piped=False, layout="mono", **options):
    """The chirp as FFmpeg writes it. Only the first channel has sound."""
    av = need("av")
    file = Pipe() if piped else io.BytesIO()
    with av.open(file, "w", container, options) as output:
        stream = output.add_stream(codec, RATE, layout=layout)
        sound = np.zeros((len(CHIRP), stream.channels), np.float32)
        sound[:, 0] = CHIRP
        frame = av.AudioFrame.from_ndarray(sound.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return write(name, file.getvalue())


def load_error(corpus, **options):
    with pytest.raises(CorpusError) as caught:
        corpus.load_audio(0, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "container", "codec", "piped"),
    [
        ("a.m4a", "ipod", "aac", False),
        ("a.mp4", "mp4", "alac", False),
        ("recording", "mp4", "aac", False),
        ("a.webm", "webm", "libopus", False),
        ("a.webm", "webm", "libopus", True),
        ("a.mkv", "matroska", "flac", False),
        ("a.ogg", "ogg", "flac", False),
        ("a.flac", "flac", "flac", True),
        ("a.wav", "wav", "pcm_s16le", True),
        ("a.aiff", "aiff", "pcm_s16be", True),
        ("a.au", "au", "pcm_s16be", True),
        ("a.caf", "caf", "pcm_s16le", True),
        ("a.w64", "w64", "pcm_s16le", True),
    ],
)
def test_what_ffmpeg_writes_has_its_length_and_its_samples(name, container, codec, piped):
    need("soxr")
    corpus = read_corpus(encode(name, container, codec, piped), sample_rate=RATE)
    assert items(corpus) == {name: 3}
    noise = 0.05 if codec in ("aac", "libopus") else 1e-4
    assert np.std(corpus.load_audio(0) - CHIRP) < noise
    assert np.std(corpus.load_audio(0, start=2.25, stop=2.5) - CHIRP[36000:40000]) < noise
    assert "ends at 3 s" in load_error(
        read("m.jsonl", json_lines({"audio_filepath": name, "duration": 9}), unit="seconds")
    )


@pytest.mark.parametrize("frames", [0, 10, 8000])
def test_a_wav_whose_size_was_never_filled_in(frames):
    need("av")
    data = write_audio("whole.wav", frames / RATE).read_bytes()
    corpus = read("a.wav", data[:4] + b"\x24\0\0\0" + data[8:40] + bytes(4) + data[44:])
    assert corpus.lengths[0] == frames / RATE
    np.testing.assert_array_equal(corpus.load_audio(0), samples("whole.wav"))


def test_without_the_decoder_the_error_names_its_extra(monkeypatch):
    encode("c/a.m4a", "ipod", "aac"), write_audio("c/b.wav", 1), write_audio("c/empty.wav", 0)
    monkeypatch.setitem(sys.modules, "av", None)
    assert "a.m4a" in refusal("c") and '".[corpora]"' in refusal("c")
    assert read_corpus("c", skip_bad=True).ids == ["b.wav", "empty.wav"]


def test_videos_count_only_where_there_is_no_other_audio():
    encode("c/a.mp4", "mp4", "aac")
    assert items(read_corpus("c")) == items(read("c/list.txt", "a.mp4\n")) == {"a.mp4": 3}
    assert read("c/m.csv", "video,text\na.mp4,hello\n").lengths.tolist() == [3]
    write_audio("c/a.wav", 3)
    assert read_corpus("c").ids == ["a.wav"]


def test_a_playlist_does_not_open_other_files():
    encode("b.m4a", "ipod", "aac")
    assert "unreadable audio" in refusal(write("a.m4a", "ffconcat version 1.0\nfile b.m4a\n"))


@pytest.mark.parametrize(
    ("name", "container", "codec", "options"),
    [
        ("a.flac", "flac", "flac", {}),
        ("a.flac", "flac", "flac", {"piped": True}),
        ("a.mp3", "mp3", "libmp3lame", {}),
        ("a.m4a", "ipod", "aac", {}),
        ("a.webm", "webm", "libopus", {}),
    ],
)
def test_a_file_that_is_cut_short_is_named(name, container, codec, options):
    data = encode(name, container, codec, **options).read_bytes()
    write(name, data[: len(data) * 3 // 4])
    with pytest.raises(CorpusError, match=f"unreadable audio .*{name}"):
        read_corpus(name).load_audio(0)


@pytest.mark.parametrize(("real", "stated"), [(1, 3), (0.15, 0.45), (7, 10)])
def test_audio_much_shorter_than_its_manifest_says(real, stated):
    write_audio("a.wav", real, 8000)
    write("m.csv", f"wav,duration\na.wav,{stated}\n")
    write("m.json", json_lines({"audio_filepath": "a.wav", "duration": stated}))
    for name in ("m.csv", "m.json"):
        assert f"a.wav lasts {real} s" in refusal(name)
        assert f"a.wav: it ends at {real} s" in load_error(read_corpus(name, unit="seconds"))
        assert len(read_corpus(name, from_audio=True).load_audio(0)) == real * 8000


def test_a_length_that_was_rounded_up_is_forgiven():
    write_audio("a.wav", 1.25)
    assert len(read("m.csv", "wav,duration\na.wav,2\n").load_audio(0)) == 20000


def test_a_rate_that_cannot_be_true():
    assert "a.wav: its header says 1 Hz" in refusal(write_audio("a.wav", 9000, rate=1))
    assert "says 1 Hz" in load_error(read("m.csv", "wav,duration\na.wav,1\n"), sample_rate=RATE)
    slow = read_corpus(write_audio("b.wav", 9, rate=100))
    assert len(slow.load_audio(0)) == 900
    assert "50 times its 100 Hz" in load_error(slow, sample_rate=RATE)


@pytest.mark.parametrize("path", ["../noisy/a.wav", "noisy/a.wav", "{here}/noisy/a.wav"])
def test_nothing_outside_the_audio_root_is_loaded(path):
    write_audio("noisy/a.wav", 1), os.mkdir("enhanced")
    write("lists/m.csv", f"wav,duration\n{path.format(here=os.getcwd())},1\n")
    corpus = read_corpus("lists/m.csv", audio_root="enhanced")
    assert "no audio file" in load_error(corpus)
    soundfile.write("enhanced/a.wav", np.zeros(RATE), RATE)
    assert not corpus.load_audio(0).any()
    assert read_corpus("lists/m.csv", audio_root=".").load_audio(0).any()


def test_a_namesake_in_the_audio_root_does_not_stand_in():
    write("m.csv", "wav,duration\n/old/anna/1.wav,1\n/old/bo/1.wav,1\n/old/bo/2.wav,1\n")
    for name in ("1.wav", "bo/1.wav", "2.wav"):
        write_audio(f"new/{name}", 1)
    corpus = read_corpus("m.csv", audio_root="new")
    assert "the other files of its name" in load_error(corpus)
    assert corpus.locate_audio(1).path == os.path.abspath("new/bo/1.wav")
    assert corpus.locate_audio(2).path == os.path.abspath("new/2.wav")


def test_a_command_does_not_stand_in_for_the_audio_root():
    write_audio("noisy/a.wav", 1)
    write_audio("enhanced/a.wav", 1)
    write("wav.scp", "a cat noisy/a.wav |\n")
    assert "omit --audio-root" in refusal("wav.scp", allow_commands=True, audio_root="enhanced")
    assert items(read_corpus("wav.scp", allow_commands=True)) == {"a": 1}


def test_a_wav_that_is_cut_short_has_the_length_that_is_left():
    data = write_audio("a.wav", 3).read_bytes()
    assert items(read("a.wav", data[: -4 * RATE])) == {"a.wav": 1}
    assert "lasts 1 s" in refusal(write("m.csv", "wav,duration\na.wav,3\n"))


def test_a_channel_is_chosen_by_its_number():
    stereo = samples(write_audio("c/b.wav", 1, channels=2))
    write_audio("c/a.wav", 1)
    for source in ("c", "c", write("m.csv", "wav,duration\nc/b.wav,1\n")):  # cached the second time
        for given, column in [(1, 0), ("2", 1), ([2], 1)]:
            corpus = read_corpus(source, channels=given)
            np.testing.assert_array_equal(corpus.load_audio(-1), stereo[:, column])
    assert "channel" not in read_corpus("c/a.wav").describe()
    assert "a.wav: it has no channel" in load_error(read_corpus("c", channels=2))
    assert "no channel 3, only 2" in load_error(read_corpus("c/b.wav", channels=3))
    assert "from 1" in refusal("c", channels=0) and "one channel" in refusal("c", channels="all")
    assert "does not apply" in refusal(write("n.csv", "id,duration\na,1\n"), channels=1)


def test_a_channel_of_eight_that_are_decoded():
    encode("a.m4a", "ipod", "aac", layout="7.1")
    assert np.std(read_corpus("a.m4a", channels=1).load_audio(0) - CHIRP) < 0.05


def test_the_first_versions_cache_is_used_but_not_for_empty_headers():
    write_audio("c/a.wav", 1), write_audio("c/b.wav", 1)
    read_corpus("c")
    (cache,) = Path(os.environ["BATCHING_CACHE_DIR"]).iterdir()
    entries = sorted(json.loads(cache.read_text())["files"].items())
    old = {key: [n, RATE, *entry[3:]] for (key, entry), n in zip(entries, [8000, 0], strict=True)}
    cache.write_text(json.dumps({"version": 1, "files": old}))
    assert read_corpus("c").lengths.tolist() == [0.5, 1]
