"""What holds for all formats: sources, options, filters and the corpus itself."""

import argparse
import gzip
import io
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import batching
from batching.cli.source import add_source_arguments, read_source
from batching.corpora import read_corpus
from batching.corpora.formats import profile
from tests.support import ROOT, need, real_lengths

from .checks import items, read, refusal
from .trees import librispeech_tree, write, write_audio


@pytest.mark.parametrize(
    "content",
    [
        "1.5\n2\n30\n",
        "1,5\r\n\r\n2\r\n30",
        "1.5 2 30",
        "1.5, 2, 30\n",
        "1.5,2,30",
        "My corpus\n\n1.5,\n2,\n30,\n",
        "size\n1.5\n2\n30",
        "duration,\n1.5,\n2,\n30,",
        "[1.5, 2, 30]",
    ],
)
def test_a_list_of_numbers(content):
    assert items(read("a.txt", content)) == {"0": 1.5, "1": 2, "2": 30}


def test_a_bad_number_does_not_turn_the_list_into_text():
    assert "a.txt, line 3: 'x' is not a length" in refusal(write("a.txt", "1\n2\nx\n4\n"))
    assert "line 1: 'nan'" in refusal(write("a.txt", "nan\n2\n"))


def test_plain_text():
    content = "the length, he said\n\n[noise] one\u2028two\x0c three\nlast"
    assert items(read("train.en", content + "\n \n\n")) == {"1": 4, "2": 0, "3": 4, "4": 1}
    corpus = read_corpus("train.en", unit="characters")
    assert corpus.texts == content.split("\n")
    assert corpus.lengths.tolist() == [len(line) for line in content.split("\n")]


def test_a_carriage_return_ends_a_line_of_prose_only_where_no_line_feed_does():
    assert read("a.txt", "so be\rit\r\nwe go now\r\n").texts == ["so be\rit", "we go now"]
    assert read("a.txt", "so be it\rwe go now\r").texts == ["so be it", "we go now"]


def test_npy():
    np.save("a.npy", np.array([3, 1, 2], ">i4"))
    assert items(read_corpus("a.npy")) == {"0": 3, "1": 1, "2": 2}
    assert read("a.npy.gz", gzip.compress(Path("a.npy").read_bytes())).ids == ["0", "1", "2"]
    np.save("b.npy", [[1, 2], [3, 4]])
    assert "--column" in refusal("b.npy")
    assert read_corpus("b.npy", column="2").lengths.tolist() == [2, 4]
    np.save("c.npy", [1, np.nan, 2])
    assert "c.npy, item 1: nan" in refusal("c.npy")
    assert items(read_corpus("c.npy", skip_bad=True)) == {"0": 1, "2": 2}
    np.save("d.npy", np.array([1, None]))
    assert "allow_pickle=False" in refusal("d.npy")
    assert "a.npy: not an array" in refusal(write("a.npy", Path("a.npy").read_bytes()[:-2]))


def test_positions_are_not_kept_as_strings():
    np.save("a.npy", np.arange(1_000_000, dtype=np.float32))
    np.save("b.npy", np.ones(5, np.float32))
    tracemalloc.start()
    corpus = read_corpus("a.npy", "b.npy")
    assert (corpus.ids[999_999], corpus.ids[-1]) == ("a.npy:999999", "b.npy:4")
    assert (corpus.texts, corpus.labels) == (None, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * corpus.lengths.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("name", profile.NAMES)
def test_a_profile_pads_like_the_real_table(name):
    corpus, real = read_corpus(name), real_lengths(name)
    assert "approximation" in corpus.describe() and len(corpus) == len(real)
    for spec in ("random", "sorted", "bucket:buckets=10", "alternated:bins=12"):
        for limit in ({"batch_size": 32}, {"budget": 200}):
            ours, theirs = (
                batching.measure(x, batching.create(spec, x, **limit), epochs=3).padding
                for x in (corpus.lengths, real)
            )
            assert ours == pytest.approx(theirs, abs=0.005), (spec, limit)


@pytest.mark.slow
def test_a_profile_loads_no_heavy_package():
    heavy = "{'soundfile', 'tqdm', 'pyarrow', 'yaml', 'soxr', 'msgspec', 'torch'}"
    code = "import sys, batching.corpora as c; c.read_corpus('ami'); "
    code += f"print({heavy} & set(sys.modules))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).strip()
        == "set()"
    )


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "yaml", None)
    assert '".[corpora]"' in refusal(write("a.yaml", "- {id: a, duration: 1}\n"))


def test_several_sources():
    write("a.csv", "id,duration,text\na,1,x\n")
    write("b.jsonl", '{"id": "b", "duration_ms": 2000}\n')
    corpus = read_corpus("a.csv", "b.jsonl")
    assert (items(corpus), corpus.texts) == ({"a": 1, "b": 2}, ["x", None])
    again = write("c.tsv", "id\tduration\nc\t1\na\t1\n")
    assert "c.tsv, line 3: duplicate id 'a', first at a.csv, line 2" in refusal("a.csv", again)
    assert "--per-second" in refusal("a.csv", write("d.csv", "id,samples\nd,8000\n"))
    assert items(read_corpus("a.csv", "d.csv", per_second=16000)) == {"a": 1, "d": 0.5}
    assert "given twice" in refusal("a.csv", "./a.csv")
    write_audio("x/1.wav", 0.1), write_audio("y/1.wav", 0.2)
    assert items(read_corpus("x", "y")) == {"x/1.wav": 0.1, "y/1.wav": 0.2}


def test_filters_say_what_they_removed():
    corpus = read("a.csv", "id,duration\na,1\nb,2\nc,3\nd,10\n", min_length=2, max_length=3)
    assert items(corpus) == {"b": 2, "c": 3}
    assert "--min-length 2 removed 1 of 4 items (25.0%), 1.0 seconds" in corpus.describe()
    assert "--max-length 3 removed 1 of 4 items (25.0%), 10.0 seconds" in corpus.describe()
    assert "run from 1 to 10 seconds" in refusal("a.csv", min_length=500)
    assert corpus.select([False, True]).ids == corpus.select([1]).ids == ["c"]
    assert [item["id"] for item in corpus] == ["b", "c"]


@pytest.mark.parametrize(
    "options",
    [
        *({"split": "x"}, {"channels": "all"}, {"per_second": 100}, {"from_audio": True}),
        *({"unit": "years"}, {"format": "x"}, {"workers": 0}, {"min_length": float("nan")}),
        *({"encoding": "rot13"}, {"audio_root": "absent"}, {"decimal": ";"}),
    ],
)
def test_an_option_that_cannot_work_is_an_error(options):
    flag = "--" + next(iter(options)).replace("_", "-")
    assert flag in refusal(write("a.csv", "id,duration\na,1\n"), **options)


def test_sources_that_hold_nothing():
    assert "not a profile (chime4" in refusal("chime5")
    assert "empty" in refusal(write("a.csv", "\n"))
    assert "no items" in refusal(write("b.csv", "id,duration\n"))
    assert "binary" in refusal(write("c.pkl", pickle.dumps([1.5, 2.5])))
    write("data/train/utt2dur", "a 1\n"), write("data/test/utt2dur", "b 1\n")
    assert "name what to read in it: test, train" in refusal("data")
    assert "\\x1b" in refusal("a\x1b[2J")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"id\tlength\na\t2\na\t3\n")))
    assert refusal("-").startswith("-, line 3")


def test_the_flags():
    parser = argparse.ArgumentParser()
    add_source_arguments(parser)
    write("a.csv", "name,size\na,100\nb,x\nc,900\n")
    flags = "a.csv --column size --id-column name --per-second 100 --skip-bad --max-length 5"
    assert items(read_source(parser.parse_args(flags.split()))) == {"a": 1}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [0, 1])
def test_a_corpus_is_a_dataset(workers):
    torch = need("torch")
    from batching.torch import pad_collate

    expected = librispeech_tree("corpus")
    corpus = pickle.loads(pickle.dumps(read_corpus("corpus", split="*", sample_rate=8000)))
    sampler = batching.create("alternated", corpus.lengths, budget=4)
    loader = torch.utils.data.DataLoader(
        corpus, batch_sampler=sampler, collate_fn=pad_collate, num_workers=workers
    )
    seen = {}
    for batch, lengths in loader:
        assert batch["audio"].dtype == torch.float32
        for key, count, text in zip(batch["id"], lengths["audio"], batch["text"], strict=True):
            seen[key] = (int(count) / 8000, text)
    assert seen == expected
