"""The recipes for corpora on disk, from start to finish on tiny trees in their exact layouts."""

import csv
import io
import json
import shutil
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
import soundfile

from batching.recipes.corpora import custom
from tests.corpora.trees import librispeech_tree, write, write_audio
from tests.recipes.support import SMALL_MODEL, results_of, run, settings
from tests.support import need

need("torch")
UNCHECKED = settings("data.check_counts=false", "model.stack=2")


def hypotheses_of(output):
    with open(output / "hypotheses.tsv", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def manifest(folder, texts, name="corpus.json", seconds=0.5, rate=8000):
    lines = []
    for number, text in enumerate(texts):
        audio = write_audio(folder / f"audio/{name}-{number}.wav", seconds, rate)
        lines.append(json.dumps({"audio_filepath": str(audio), "duration": seconds, "text": text}))
    (folder / name).write_text("\n".join(lines))
    return folder / name


def test_librispeech_joins_training_splits_and_scores_the_others(tmp_path, capsys):
    splits = "train-clean-100", "train-clean-360", "dev-clean", "test-clean", "test-other"
    expected, output = librispeech_tree(tmp_path / "LibriSpeech", splits), tmp_path / "out"
    flags = ["librispeech", "--corpus", tmp_path, "--output", output, *SMALL_MODEL]
    assert run(*flags) == 1
    assert "train-clean-100 has 6 utterances, not 28,539" in capsys.readouterr().err
    assert run(*flags, *settings("data.dev=dev-other")) == 1
    assert "dev-other does not exist" in capsys.readouterr().err
    chosen = settings(
        "data.train=train-clean-100,train-clean-360", "data.test=test-clean,test-other"
    )
    assert run(*flags, *UNCHECKED, *chosen) == 0
    assert "train 12, dev-clean 6" in capsys.readouterr().out
    assert list(results_of(output)["sets"]) == list(splits[2:])
    assert all(row["reference"] == expected[row["id"]][1] for row in hypotheses_of(output))
    assert run(*flags, *UNCHECKED, *chosen[:2]) == 0
    assert "train: already done" in capsys.readouterr().out
    assert list(results_of(output)["sets"]) == list(splits[2:4])


def test_librispeech_mini_holds_out_speakers_and_keeps_its_model_for_another_test_set(
    tmp_path, capsys
):
    librispeech_tree(tmp_path / "LibriSpeech", ["train-clean-5", "test-clean"])
    flags = ["librispeech-mini", "--corpus", tmp_path, "--output", tmp_path / "out", "--beam", 0]
    flags += [*SMALL_MODEL, *settings("model.blocks=1", "data.dev_speakers=1")]
    flags += ["--strategy", "random"]  # so few utterances cannot be grouped by length
    assert run(*flags) == 1
    assert "train-clean-5 has 6 utterances, not 1,519" in capsys.readouterr().err
    assert run(*flags, *UNCHECKED) == 0
    assert "train 9, dev 3, test 6" in capsys.readouterr().out
    dev = [row["id"] for row in hypotheses_of(tmp_path / "out") if row["set"] == "dev"]
    assert len({key.split("-")[0] for key in dev}) == 1
    shutil.rmtree(tmp_path / "LibriSpeech/test-clean/20")
    assert run(*flags, *UNCHECKED) == 0
    assert "train: already done" in capsys.readouterr().out
    assert len(hypotheses_of(tmp_path / "out")) == 6


def test_another_test_manifest_is_only_decoded_and_its_texts_stay_text(tmp_path, capsys):
    corpus, first = manifest(tmp_path, ["a b"] * 6), manifest(tmp_path, ["a"], "first.json")
    texts = ['"QUOTE a', 'b "', "a\tb"]
    ids = [str(tmp_path / name) for name in ("tab\there.wav", "line\nbreak.wav", '"open.wav')]
    rows = (
        {"audio_filepath": str(write_audio(Path(key), 0.5, 8000)), "duration": 0.5, "text": text}
        for key, text in zip(ids, texts, strict=True)
    )
    second = write(tmp_path / "second.json", "\n".join(map(json.dumps, rows)))
    flags = ["custom", "--corpus", corpus, "--output", tmp_path / "out", *SMALL_MODEL]
    for test in (first, second):
        assert run(*flags, *settings(f"data.test={test}")) == 0
    assert capsys.readouterr().out.count("epoch 1/2") == 1
    found = [(row["id"], row["reference"]) for row in hypotheses_of(tmp_path / "out")]
    assert found[-3:] == list(zip(ids, texts, strict=True))
    assert run("transcribe", tmp_path / "out", second) == 0
    printed = csv.reader(io.StringIO(capsys.readouterr().out), delimiter="\t")
    assert [row[0] for row in printed] == ids


def test_audio_that_is_cut_short_is_named_or_else_skipped_and_counted(tmp_path, capsys):
    librispeech_tree(tmp_path / "corpus", ["any"])
    cut = tmp_path / "corpus/any/19/198/19-198-0001.flac"
    cut.write_bytes(cut.read_bytes()[:-2000])
    flags = ["custom", "--corpus", tmp_path / "corpus", "--output", tmp_path / "out", *SMALL_MODEL]
    assert run(*flags) == 1
    assert cut.name in capsys.readouterr().err
    assert run(*flags, *settings("data.skip_bad=true")) == 0
    assert "skipped 1 " in capsys.readouterr().out
    for audio in ([tmp_path / "corpus"], sorted(tmp_path.glob("corpus/any/*/*/*.flac"))):
        assert run("transcribe", tmp_path / "out", *audio) == 1
        assert cut.name in capsys.readouterr().err
        assert run("transcribe", tmp_path / "out", *audio, "--skip-bad") == 0
        printed = capsys.readouterr()
        assert len(printed.out.splitlines()) == 5 and "19-198-0001" not in printed.out
        assert "skipped" in printed.err and cut.name in printed.err


def test_utterances_too_short_for_their_transcripts_are_reported(tmp_path, capsys):
    # 16 steps each: eight equal letters need 15, and nine need 17.
    corpus = manifest(tmp_path, ["a" * 8, "a" * 9, "", "да нет", "b c"])
    others = manifest(tmp_path, ["an unseen letter", ""], "others.json", rate=44100)
    flags = [*SMALL_MODEL, *settings(f"data.dev={others}", f"data.test={others}")]
    assert run("custom", "--corpus", corpus, "--output", tmp_path / "out", *flags) == 0
    assert "corpus.json-1.wav with 16 steps for 17" in capsys.readouterr().out
    results = results_of(tmp_path / "out")
    assert results["too_short"] == 1 and np.isfinite(results["history"][-1]["loss"])
    assert len(next(tmp_path.glob("out/train-*/too_short.tsv")).read_text().splitlines()) == 2


def test_held_out_sets_are_apart_from_training(tmp_path):
    sets = custom.Custom(held_out=0.2).read(manifest(tmp_path, ["a"] * 10))
    assert [len(each.ids) for each in sets.values()] == [6, 2, 2]
    assert len({name for each in sets.values() for name in each.ids}) == 10


def test_an_edited_corpus_is_prepared_again_but_outputs_inside_it_do_not_count(tmp_path, capsys):
    librispeech_tree(tmp_path, ["any"])
    flags = ["custom", "--corpus", tmp_path, "--output", tmp_path / "out", "--until", "features"]
    assert run(*flags) == 0 and run(*flags) == 0
    assert "features: already done" in capsys.readouterr().out
    script = next(tmp_path.glob("any/*/*/*.txt"))
    script.write_text(script.read_text().replace("RATE", "RATES"))
    assert run(*flags) == 0
    assert "features: redone for a change in corpus" in capsys.readouterr().out


@pytest.mark.parametrize("damage", ["missing", "garbage", "nan"])
def test_bad_audio_is_named(tmp_path, capsys, damage):
    corpus = manifest(tmp_path, ["a"] * 4)
    path = tmp_path / "audio/corpus.json-2.wav"
    path.unlink()
    if damage == "garbage":
        path.write_text("not audio")
    elif damage == "nan":
        soundfile.write(path, np.full(4000, np.nan), 8000, subtype="FLOAT")
    assert run("custom", "--corpus", corpus, "--output", tmp_path / "out") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert path.name in line


def test_a_corpus_without_text_or_a_disk_without_room_is_refused(tmp_path, capsys, monkeypatch):
    corpus = manifest(tmp_path, ["a"] * 4)
    assert run("custom", "--corpus", tmp_path / "audio", "--output", tmp_path / "out") == 1
    assert "has no transcripts" in capsys.readouterr().err
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert run("custom", "--corpus", corpus, "--output", tmp_path / "out") == 1
    assert "MB free" in capsys.readouterr().err
