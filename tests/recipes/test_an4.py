"""The AN4 recipe on a tiny tree, and what users do with its model."""

import json
import re
import shutil

import numpy as np
import pytest

from batching.recipes.corpora.an4 import An4
from batching.recipes.decoding import beam
from batching.recipes.models.trained import TrainedModel
from tests.corpora.trees import write, write_audio
from tests.recipes.support import results_of, run, settings, tiny_an4
from tests.support import need, shared

need("torch")
need("flashlight.lib.text")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The corpus, the recipe's flags and the output folder."""
    root = tmp_path_factory.mktemp("an4")
    flags = [*tiny_an4(root / "corpus"), "--data", root / "data"]
    assert run(*flags, "--output", root / "out") == 0
    return root / "corpus", flags, root / "out"


def hypotheses(output):
    rows = [line.split("\t") for line in (output / "hypotheses.tsv").read_text().splitlines()]
    return [f"{key}\t{text}" for name, key, _, text in rows if name == "test"]


def test_the_real_sets_share_no_speaker_and_the_lexicon_has_training_words_alone():
    sets = An4().read(shared("data/an4"))
    speakers = [{key.split("-")[1] for key in each.ids} for each in sets.values()]
    assert list(map(len, speakers)) == [66, 8, 10] and len(set.union(*speakers)) == 84
    assert set(sets["train"].lexicon) == set(" ".join(sets["train"].texts).split())
    assert sets["train"].lexicon["A"][0] == ["EY"]


def test_nothing_of_the_test_transcripts_reaches_the_model_or_the_search(trained, tmp_path):
    output = trained[2]
    flags = tiny_an4(tmp_path / "corpus")
    script = tmp_path / "corpus/etc/an4_test.transcription"
    script.write_text(re.sub(r"(?m)^.*\(", "UNSAID (", script.read_text()))
    assert run(*flags, "--output", tmp_path / "out") == 0
    for name in ("lm.arpa", "search.json", "model.npz"):
        assert (tmp_path / "out" / name).read_bytes() == (output / name).read_bytes()
    assert "UNSAID" not in TrainedModel.load(output).vocabulary.lexicon


def test_decoding_is_redone_alone(trained, tmp_path, capsys):
    _, flags, original = trained
    output, searched = shutil.copytree(original, tmp_path / "out"), results_of(original)

    def redone(*extra):
        assert run(*flags, "--output", output, *extra) == 0
        printed = capsys.readouterr().out
        assert "train: already done" in printed
        return "decode: already done" not in printed

    assert redone("--beam", 0)
    greedy = results_of(output)
    assert greedy["wer"] == greedy["greedy_wer"] == searched["greedy_wer"]
    assert hypotheses(output) != hypotheses(original)
    assert not (output / "search.json").exists()
    lexicon = write(tmp_path / "lexicon", "UP\n")
    own = ["--lexicon", lexicon, "--lm", original / "lm.arpa", "--word-score", 30]
    assert redone(*own) and not redone(*own)
    assert {word for line in hypotheses(output) for word in line.split()[1:]} == {"UP"}
    write(lexicon, "NO\n")
    assert redone(*own)
    assert not redone() and results_of(output) == searched


def test_without_the_extra_the_default_is_greedy_and_a_request_fails(
    trained, tmp_path, capsys, monkeypatch
):
    corpus, flags, original = trained
    monkeypatch.setattr(beam, "is_installed", lambda: False)
    assert run(*flags, "--beam", 5, "--output", tmp_path) == 1
    assert ".[beam]" in capsys.readouterr().err and not list(tmp_path.iterdir())
    for words in ([*flags, "--output", tmp_path], ["transcribe", original, corpus]):
        assert run(*words) == 0
        assert "Decoding greedily" in capsys.readouterr().err
    assert results_of(tmp_path)["search"]["beam"] == 0


def test_transcribing_a_corpus_gives_the_runs_words_and_score(trained, tmp_path, capsys):
    corpus, _, output = trained
    results = results_of(output)
    assert run("transcribe", output, corpus, "--split", "test") == 0
    printed = capsys.readouterr()
    assert printed.out.splitlines() == hypotheses(output)
    assert f"WER {results['wer']:.2%} of" in printed.err
    flags = ["--split", "test", "--beam", 0, "--output", tmp_path / "words.tsv"]
    assert run("transcribe", output, corpus, *flags) == 0
    assert f"WER {results['greedy_wer']:.2%} of" in capsys.readouterr().err
    assert len((tmp_path / "words.tsv").read_text().splitlines()) == 6


def test_files_folders_and_manifests_keep_their_order_and_words(trained, tmp_path, capsys):
    model = trained[2] / "model.npz"
    files = [write_audio(tmp_path / f"audio/{n}.wav", s) for n, s in enumerate((2, 0, 0.7, 3))]
    loaded = TrainedModel.load(model)
    alone = [loaded.transcribe(loaded.recogniser("torch"), path) for path in files]
    assert len(set(alone)) > 1
    rows = [{"audio_filepath": str(files[3]), "duration": 3, "text": "UP"}]
    rows.append({"audio_filepath": str(files[0]), "duration": 2, "text": ""})
    manifest = write(tmp_path / "list.json", "".join(json.dumps(row) + "\n" for row in rows))
    assert run("transcribe", model, files[2], tmp_path / "audio", manifest) == 0
    printed = capsys.readouterr()
    texts = [line.split("\t")[1] for line in printed.out.splitlines()]
    assert texts == [alone[n] for n in (2, 0, 1, 2, 3, 3, 0)]
    assert "of 1 words in 1 of 7 utterances" in printed.err


@pytest.mark.parametrize(
    ("name", "extra", "message"),
    [
        ("notes.txt", [], "is not audio, and names none"),
        ("broken.wav", [], "unreadable audio"),
        ("good.wav", ["--beam", 5], "give --lm"),
        ("good.wav", ["--output", "absent/words.tsv"], "absent is not a folder"),
    ],
)
def test_a_mistake_in_transcribing_is_named(trained, tmp_path, capsys, name, extra, message):
    write(tmp_path / name, "some words\nand more\n")
    write_audio(tmp_path / "good.wav", 1)
    assert run("transcribe", trained[2] / "model.npz", tmp_path / name, *extra) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("tokens", ["phones", "characters"])
def test_training_starts_from_a_saved_model(trained, tmp_path, capsys, tokens):
    corpus = shutil.copytree(trained[0], tmp_path / "corpus")
    script = corpus / "etc/an4_train.transcription"
    script.write_text(script.read_text().replace("RATE", "ZZZ"))
    flags = ["custom", "--corpus", corpus, "--init", trained[2], "--epochs", 1]
    flags += settings("training.learning_rate=1e-9", "data.held_out=0.1")
    if tokens == "phones":
        flags += settings(f"model.lexicon={write(tmp_path / 'lexicon', 'ZZZ Z Z')}")
    else:
        flags += settings("model.tokens=characters")
    assert run(*flags, "--output", tmp_path / "out") == 0
    old, new = TrainedModel.load(trained[2]), TrainedModel.load(tmp_path / "out")
    np.testing.assert_array_equal(new.frontend.deviation, old.frontend.deviation)
    for name, values in old.weights.items():
        if tokens == "phones" or not name.startswith("output"):
            np.testing.assert_allclose(new.weights[name][: len(values)], values, atol=1e-6)
    if tokens == "phones":
        assert new.vocabulary.tokens == [*old.vocabulary.tokens, "Z", "Z_E"]
    assert run(*flags, *settings("model.hidden=9"), "--output", tmp_path / "out") == 1
    assert "has model.hidden=8, not 9" in capsys.readouterr().err
