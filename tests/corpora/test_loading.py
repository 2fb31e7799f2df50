"""A corpus as a dataset gives the right audio and text, or names the option that would."""

import numpy as np
import pytest
import soundfile

from batching.corpora import CorpusError, read_corpus
from tests.support import need, shared

from .checks import answers, json_lines, read, refusal, samples
from .trees import librispeech_tree, sphinx_tree, write, write_audio


def item_error(corpus, index=0):
    with pytest.raises(CorpusError) as caught:
        corpus[index]
    return str(caught.value)


def cut_clips(seconds):
    """Clips of 2 s in their recording. One starts so early that its times nearly fit the file."""
    starts = [0, 0.05, 58.5, 0.3]
    rows = "".join(f"{n}.wav,{start},{start + 2}\n" for n, start in enumerate(starts))
    write("clips.csv", "file,start,end\n" + rows)
    return [samples(write_audio(f"{n}.wav", seconds, 8000)) for n in range(len(starts))]


@pytest.mark.parametrize("from_audio", [False, True])
def test_clips_that_are_already_cut_are_loaded_whole(from_audio):
    clips = cut_clips(2)
    corpus = read_corpus("clips.csv", from_audio=from_audio)
    assert corpus.lengths.tolist() == [2] * 4
    np.testing.assert_array_equal([item["audio"] for item in corpus], clips)


def test_clips_that_were_cut_otherwise_name_the_option():
    clips = cut_clips(1.5)
    assert answers("clips.csv")[0] == [1.5] * 4
    corpus = read_corpus("clips.csv", whole_files=True)
    np.testing.assert_array_equal([item["audio"] for item in corpus], clips)


def test_segments_of_one_short_file_are_not_taken_for_clips():
    write_audio("a.wav", 2)
    assert "do not fit" in refusal(write("a.csv", "wav,start,end\na.wav,2,4\na.wav,4,6\n"))


def test_a_segment_that_ends_with_its_file_is_not_taken_for_a_clip():
    write_audio("a.wav", 2)
    assert len(read("a.csv", "wav,start,end\na.wav,0.05,2\n").load_audio(0)) == 31200


def test_one_placeholder_among_true_lengths_does_not_cut_its_audio():
    rows = [{"audio_filepath": f"{n}.wav", "duration": 1} for n in range(3)]
    for row, seconds in zip(rows, (1, 1, 8), strict=True):
        write_audio(row["audio_filepath"], seconds, 8000)
    assert "lasts 8 s; --from-audio" in item_error(read("m.json", json_lines(*rows)), 2)
    assert len(read_corpus("m.json", from_audio=True)[2]["audio"]) == 64000
    assert len(read_corpus("m.json", unit="seconds")[2]["audio"]) == 8000


@pytest.mark.parametrize("source", ["c", "m.csv"])
def test_several_sample_rates_are_not_batched_as_they_are(source):
    need("soxr")
    write_audio("c/a.wav", 1, 8000)
    write_audio("c/b.wav", 1, 16000)
    write("m.csv", "wav,duration\nc/a.wav,1\nc/b.wav,1\n")
    assert "(8000, 16000 Hz); read_corpus(..., sample_rate=8000)" in item_error(read_corpus(source))
    assert [len(item["audio"]) for item in read_corpus(source, sample_rate=8000)] == [8000] * 2
    assert len(read_corpus(source).select([1])[0]["audio"]) == 16000


def test_a_sample_rate_that_no_check_saw_is_met_in_loading():
    for n in range(20):
        write_audio(f"{n}.wav", 0.1, 16000 if n == 1 else 8000)
    corpus = read("m.csv", "wav,duration\n" + "".join(f"{n}.wav,0.1\n" for n in range(20)))
    assert len(corpus[0]["audio"]) == 800
    assert "m.csv, line 3: the files have several sample rates" in item_error(corpus, 1)


VOICE, OTHER = np.random.RandomState(0).uniform(-0.3, 0.3, (2, 800)).astype(np.float32)


@pytest.mark.parametrize("second", [-VOICE, OTHER, 0 * VOICE], ids=["inverted", "call", "silent"])
def test_unlike_channels_are_not_averaged_unasked(second):
    soundfile.write("a.wav", np.stack([VOICE, second], 1), 8000, "FLOAT")
    assert "--channels 1 picks one, and --channels mean" in item_error(read_corpus("a.wav"))
    np.testing.assert_array_equal(read_corpus("a.wav", channels=1)[0]["audio"], VOICE)
    mean = read_corpus("a.wav", channels="mean")[0]["audio"]
    np.testing.assert_allclose(mean, (VOICE + second) / 2)


def test_like_channels_are_averaged():
    second = 0.7 * VOICE + 0.1 * OTHER
    soundfile.write("a.wav", np.stack([VOICE, second], 1), 8000, "FLOAT")
    np.testing.assert_allclose(read_corpus("a.wav")[0]["audio"], (VOICE + second) / 2)


def plain_folders(root):
    write_audio(f"{root}/train/a.wav", 0.1)
    write_audio(f"{root}/test/b.wav", 0.1)


def common_voice(root):
    for split, clips in [("train", "a"), ("test", "b"), ("validated", "ab")]:
        rows = "".join(f"c\t{clip}.wav\tno\n" for clip in clips)
        write(f"{root}/{split}.tsv", "client_id\tpath\tsentence\n" + rows)
    for clip in "ab":
        write_audio(f"{root}/clips/{clip}.wav", 0.1)


def table_of_splits(root):
    plain_folders("audio")
    write(root, "path,split\naudio/train/a.wav,train\naudio/test/b.wav,test\n")


@pytest.mark.parametrize(
    "make", [sphinx_tree, librispeech_tree, plain_folders, common_voice, table_of_splits]
)
def test_test_items_are_not_loaded_among_training_ones_unasked(make):
    make("c")
    whole = read_corpus("c")
    split = item_error(whole).partition("--split ")[2].split()[0]
    assert split.startswith("train")
    assert 0 < len(list(read_corpus("c", split=split))) < len(whole)
    assert len(list(read_corpus("c", split="*"))) == len(whole)


def test_a_selection_of_one_split_loads_and_a_random_one_does_not():
    sphinx_tree("c")
    whole = read_corpus("c")
    assert len(list(whole.select(np.array(whole.labels["split"]) == "train"))) == 6
    assert "--split" in item_error(whole.select([0, len(whole) - 1]))


def test_splits_for_training_alone_load_together():
    librispeech_tree("c", ["train-clean-100", "train-other-500"], per_chapter=1)
    assert len(list(read_corpus("c"))) == 4


def test_the_folder_of_an4_gives_all_lengths_and_asks_before_it_loads():
    corpus = read_corpus(shared("data/an4"))
    assert len(corpus) == 1078
    assert "--split train" in item_error(corpus)


@pytest.mark.parametrize("lacking", [{}, {"text_filepath": "gone.txt"}])
def test_a_missing_transcript_is_not_an_empty_one(lacking):
    rows = [{"audio_filepath": str(write_audio(f"{n}.wav", 0.1))} for n in range(2)]
    corpus = read("m.json", json_lines(rows[0] | {"text": ""}, rows[1] | lacking))
    assert corpus.texts == ["", None]
    assert corpus[0]["text"] == ""
    assert "m.json, line 2: the transcript is missing" in item_error(corpus, 1)
