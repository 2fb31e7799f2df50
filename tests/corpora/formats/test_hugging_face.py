import gzip
from pathlib import Path

import numpy as np
import pytest

from batching.corpora import parquet, read_corpus
from tests.support import need

from ..checks import items, json_lines, read, refusal, samples
from ..trees import write, write_audio


def test_an_audio_folder():
    write_audio("d/train/x/a.wav", 0.5), write_audio("d/test/x/a.wav", 1)
    write("d/train/metadata.csv", "file_name,transcription\nx/a.wav,one\n")
    write("d/test/metadata.jsonl", json_lines({"audio_file_name": "x/a.wav", "text": "two"}))
    corpus = read_corpus("d")
    assert items(corpus) == {"test/x/a.wav": 1, "train/x/a.wav": 0.5}
    assert (corpus.texts, corpus.labels) == (["two", "one"], {"split": ["test", "train"]})
    write_audio("d/test/forgotten.wav", 1)
    assert "no row of the metadata names: 1" in read_corpus("d").describe()
    assert len(read_corpus("d", split="train").load_audio(0)) == 8000
    assert items(read_corpus("d/train/metadata.csv")) == {"x/a.wav": 0.5}


def write_shard(path, audio, **columns):
    datasets = need("datasets")
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = datasets.Dataset.from_dict({"audio": audio, **columns})
    table.cast_column("audio", datasets.Audio(decode=False)).to_parquet(path, batch_size=2)


def embedded(seconds, name):
    return {"bytes": write_audio(f"{seconds}.flac", seconds).read_bytes(), "path": name}


@pytest.mark.slow
def test_parquet_that_datasets_wrote():
    audio = [embedded(seconds, f"{seconds}.flac") for seconds in (0.5, 1, 1.5, 2, 3)]
    write_shard("d/data/train-00000-of-00002.parquet", audio[:3], sentence=["a", "b", "c"])
    write_shard("d/data/train-00001-of-00002.parquet", audio[3:4], sentence=["d"])
    write_shard("d/data/test-00000-of-00001.parquet", audio[4:], sentence=["e"])
    corpus = read_corpus("d", split="train")
    assert items(corpus) == {"0.5.flac": 0.5, "1.flac": 1, "1.5.flac": 1.5, "2.flac": 2}
    assert corpus.texts == ["a", "b", "c", "d"]
    np.testing.assert_array_equal(corpus.load_audio(2), samples("1.5.flac"))
    packed = gzip.compress(Path("d/data/test-00000-of-00001.parquet").read_bytes())
    assert items(read("a.parquet.gz", packed)) == {"3.flac": 3}


@pytest.mark.parametrize("name", ["same.flac", None])
@pytest.mark.slow
def test_base_names_that_are_no_ids(name):
    write_shard("a.parquet", [embedded(0.5, name), embedded(1, name)])
    assert items(read_corpus("a.parquet")) == {"0": 0.5, "1": 1}


@pytest.mark.slow
def test_embedded_and_linked_audio_side_by_side():
    linked = [{"bytes": None, "path": str(write_audio(f"{n}.wav", n))} for n in (1, 2)]
    write_shard("a.parquet", [embedded(0.5, "x"), *linked], id=list("abc"), start=[7, 8, 9])
    assert items(read_corpus("a.parquet")) == {"a": 0.5, "b": 1, "c": 2}
    with pytest.raises(ValueError, match="inside the Parquet file"):
        read_corpus("a.parquet", audio_root=".").load_audio(0)


@pytest.mark.slow
def test_stated_lengths_need_no_audio(monkeypatch):
    audio = [{"bytes": b"not audio", "path": None}] * 2
    write_shard("a.parquet", audio, id=[7, 8], duration=[1.5, None], other=[1, 2])
    monkeypatch.setattr(parquet, "_row_group", None)
    assert "a.parquet, row 2: the length is missing" in refusal("a.parquet")
    assert items(read_corpus("a.parquet", column="other")) == {"7": 1, "8": 2}


@pytest.mark.slow
def test_damaged_parquet():
    write_shard("a.parquet", [embedded(0.5, "a")])
    assert "unreadable Parquet" in refusal(write("b.parquet", Path("a.parquet").read_bytes()[:-9]))
