"""The recipes for corpora on disk, from start to finish on tiny trees in their exact layouts."""

import csv
import json
import shutil
from collections import namedtuple

import numpy as np
import pytest
import soundfile

from batching.recipes.corpora import chime4, custom
from tests.corpora.trees import chime4_tree, librispeech_tree, write_audio
from tests.recipes.support import SMALL_MODEL, results_of, run, settings
from tests.support import need

need("torch")
UNCHECKED = settings("data.check_counts=false", "model.stack=2")


def hypotheses_of(output):
    with open(output / "hypotheses.tsv", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def manifest(folder, texts, name="corpus.json", seconds=0.5, rate=8000):
    lines = []
    for number, text in enumerate(texts):
        audio = write_audio(folder / f"audio/{name}-{number}.wav", seconds, rate)
        lines.append(json.dumps({"audio_filepath": str(audio), "duration": seconds, "text": text}))
    (folder / name).write_text("\n".join(lines))
    return folder / name


@pytest.mark.slow
def test_chime4_is_scored_by_set_and_environment(tmp_path, capsys):
    expected, output = chime4_tree(tmp_path / "CHiME4"), tmp_path / "out"
    flags = ["chime4", "--corpus", tmp_path / "CHiME4", "--output", output, *SMALL_MODEL]
    assert run(*flags) == 1
    assert "tr05_real has 4 utterances, not 1,600" in capsys.readouterr().err
    assert run(*flags, *UNCHECKED) == 0
    assert "train 48, dev_real 4" in capsys.readouterr().out
    results = results_of(output)
    assert list(results["sets"]) == ["dev_real", "dev_simu", "test_real", "test_simu"]
    for each in results["sets"].values():
        assert list(each["groups"]) == ["BUS", "CAF", "PED", "STR"]
        assert each["words"] == sum(group["words"] for group in each["groups"].values()) == 11
    tests = [results["sets"][f"test_{kind}"]["wer"] for kind in ("real", "simu")]
    assert results["wer"] == pytest.approx(np.mean(tests))
    rows = hypotheses_of(output)
    assert len(rows) == 16
    for row in rows:
        assert row["reference"] == expected[row["id"]][1].removeprefix("<NOISE> ")


@pytest.mark.parametrize(
    ("train", "test", "sizes"),
    [("all", "1ch", (48, 4)), ("5", "5", (8, 4)), ("1,3", "all", (16, 24))],
)
def test_a_complete_chime4_passes_the_check_with_any_channels(
    tmp_path, monkeypatch, train, test, sizes
):
    chime4_tree(tmp_path)
    monkeypatch.setattr(chime4, "CHIME4_COUNTS", dict.fromkeys(chime4.CHIME4_COUNTS, 4))
    sets = chime4.Chime4(train, test).read(tmp_path)
    assert (len(sets["train"].ids), len(sets["test_real"].ids)) == sizes


def test_chime4_without_its_simulated_training_set_is_refused(tmp_path):
    chime4_tree(tmp_path)
    (tmp_path / "data/annotations/tr05_simu.json").unlink()
    with pytest.raises(ValueError, match="tr05_simu"):
        chime4.Chime4().read(tmp_path)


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
