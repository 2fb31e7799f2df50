"""No dev or test audio is trained on, changed audio is noticed, and `score` reads the right one."""

import json
import os
import shutil

import numpy as np
import pytest
import soundfile

from batching.recipes.corpora.custom import Custom
from batching.recipes.corpora.sets import read_sets
from tests.corpora.trees import sphinx_tree, write, write_audio
from tests.recipes.support import SMALL_MODEL, results_of, run, settings
from tests.support import need

need("torch")


def clips(root, name, count, text="a b"):
    """A manifest of half-second clips named 0.wav, 1.wav and so on, in a folder of its name."""
    random = np.random.RandomState(list(name.encode()))
    (root / name).mkdir()
    rows = []
    for number in range(count):
        soundfile.write(root / f"{name}/{number}.wav", random.uniform(-0.5, 0.5, 4000), 8000)
        rows.append(json.dumps({"audio_filepath": f"{name}/{number}.wav", "text": text}))
    return write(root / f"{name}.jsonl", "\n".join(rows))


def ids_of(source, *corpora):
    return {name: set(each.ids) for name, each in read_sets(source, corpora)[0].items()}


def test_a_corpuss_own_splits_and_speakers_are_used(tmp_path):
    sphinx_tree(tmp_path, speakers=(4, 2), per_speaker=3)
    for source in Custom(), Custom(test=str(tmp_path / "etc/an4_test.fileids")):
        sets = read_sets(source, [tmp_path])[0].values()
        assert [len(each.ids) for each in sets] == [9, 3, 6]
        speakers = [{os.path.dirname(audio.path) for audio in each.audio} for each in sets]
        assert list(map(len, speakers)) == [3, 1, 2]
        assert len(set.union(*speakers)) == 6


def test_common_voices_own_splits_are_used(tmp_path):
    rows = {}
    for name in "train", "dev", "test":
        write_audio(tmp_path / f"clips/{name}.wav", 0.5)
        rows[name] = f"speaker-{name}\t{name}.wav\tsome words\t2\t0\n"
    for name, text in (rows | {"validated": "".join(rows.values())}).items():
        write(tmp_path / f"{name}.tsv", "client_id\tpath\tsentence\tup_votes\tdown_votes\n" + text)
    for name, each in read_sets(Custom(), [tmp_path])[0].items():
        assert [os.path.basename(audio.path) for audio in each.audio] == [f"{name}.wav"]


@pytest.mark.parametrize("put", [os.symlink, os.link, shutil.copy])
def test_test_audio_under_another_path_is_left_out_of_training(tmp_path, put):
    train, dev, test = clips(tmp_path, "a", 4), clips(tmp_path, "b", 1), clips(tmp_path, "c", 2)
    (tmp_path / "c/1.wav").unlink()
    put(tmp_path / "a/1.wav", tmp_path / "c/1.wav")
    found = ids_of(Custom(dev=str(dev), test=str(test)), train)
    assert found["train"] == {"a/0.wav", "a/2.wav", "a/3.wav"}
    with pytest.raises(ValueError, match="all the training audio"):
        ids_of(Custom(test=str(train)), train)


def test_only_the_segments_that_overlap_a_test_segment_are_left_out(tmp_path):
    write_audio(tmp_path / "long.wav", 4)
    header = "id,path,start,end,text\n"
    train = write(tmp_path / "a.csv", header + "x,long.wav,0,1,a\ny,long.wav,1.5,3,a\n")
    test = write(tmp_path / "b.csv", header + "z,long.wav,1,2,a\n")
    assert ids_of(Custom(dev=str(test), test=str(test)), train)["train"] == {"x"}


def test_each_corpus_is_trained_on(tmp_path, capsys):
    flags = ["--corpus", clips(tmp_path, "noisy", 6), "--corpus", clips(tmp_path, "clean", 3)]
    assert run("custom", *flags, "--until", "features", "--output", tmp_path / "out") == 0
    assert "train 7, dev 1, test 1" in capsys.readouterr().out


@pytest.fixture
def flags(tmp_path):
    """Those of a finished run in ``out``, whose three sets have files of the same names."""
    others = (f"data.{name}={clips(tmp_path, name, 2, text)}" for name, text in SCORED_TEXTS)
    flags = ["custom", "--corpus", clips(tmp_path, "train", 4), *settings(*others), *SMALL_MODEL]
    flags += ["--output", tmp_path / "out"]
    assert run(*flags) == 0
    return flags


SCORED_TEXTS = (("dev", "a\rb"), ("test", "=a b"))


def test_rewritten_audio_redoes_the_stages_that_read_it(flags, tmp_path, capsys):
    def trains_after_rewriting(name):
        write_audio(tmp_path / name, 0.6)
        capsys.readouterr()
        assert run(*flags) == 0
        printed = capsys.readouterr().out
        assert "score: already done" not in printed
        return "train: already done" not in printed

    assert not trains_after_rewriting("test/0.wav")
    shutil.rmtree(tmp_path / "out/data")
    assert trains_after_rewriting("train/0.wav")


def test_results_hold_no_folder_and_formulas_are_pointed_out(flags, tmp_path, capsys):
    assert str(tmp_path) not in (tmp_path / "out/results.json").read_text()
    assert results_of(tmp_path / "out")["settings"]["data.test"] == "test.jsonl"
    assert run("score", tmp_path / "out", tmp_path / "test", "--sets", "test") == 0
    assert "would take 2 cells, such as '=a b'" in capsys.readouterr().out
    (scored,) = tmp_path.glob("out/scores/*/results.json")
    assert str(tmp_path) not in scored.read_text()


def test_score_reads_each_utterances_own_whole_audio_or_stops(flags, tmp_path, capsys):
    def score(audio):
        status = run("score", tmp_path / "out", audio)
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    audio = tmp_path / "enhanced"
    for name in "train", "dev":
        shutil.copytree(tmp_path / name, audio / name)
    assert "is another utterance" in score(audio)
    shutil.copytree(tmp_path / "test", audio / "test")
    for name in "best", "latest":
        (audio / name).symlink_to(".")
    assert score(audio).count("+0.00 points") == 2
    for seconds in 0.2, 1:
        write_audio(audio / "test/1.wav", seconds)
        assert "must hold its whole utterance" in score(audio)
