import pytest

from batching.corpora import read_corpus
from tests.corpora.checks import answers, items, refusal
from tests.corpora.trees import write, write_audio


@pytest.mark.parametrize("form", ["{}|{}", "{}|7|{}", "{}|{}|7", "{}|ann|EN|{}", "{}|{}|"])
def test_lengths_come_from_the_audio_and_never_from_a_speakers_number(form):
    texts = {"DUMMY/a.wav": '"Well, then.', "DUMMY/b.wav": "No."}
    write("list.txt", "".join(form.format(*pair) + "\n" for pair in texts.items()) + "||\n")
    message = refusal("list.txt")
    assert "no audio file" in message and "--audio-root" in message and "--skip-bad" not in message
    write_audio("wavs/a.wav", 0.5), write_audio("wavs/b.wav", 0.25)
    corpus = read_corpus("list.txt", audio_root="wavs")
    assert items(corpus) == {"DUMMY/a.wav": 0.5, "DUMMY/b.wav": 0.25}
    assert corpus.texts == list(texts.values())


@pytest.mark.parametrize("form", ["{}|{}", "{}|{}|good day", "{}|good day|{}"])
@pytest.mark.parametrize("lengths", [[1.5, 2.25], [16000, 48000]])
def test_a_named_column_needs_no_audio(form, lengths):
    content = "".join(form.format(f"{i}.wav", size) + "\n" for i, size in enumerate(lengths))
    assert answers(write("list.txt", content)) == [lengths]
