"""Files that are too large, too deep or mangled get an error of one line, and nothing worse."""

import gzip
import io
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batching import _text
from batching.corpora import CorpusError, delimited, json_files, read_corpus
from tests.support import ROOT, need

from .checks import json_lines, read, refusal
from .trees import write


@pytest.mark.slow
def test_a_gzip_bomb():
    assert "250 times its size" in refusal(write("a.txt.gz", gzip.compress(b"a" * (40 << 20))))


def test_a_gzip_of_endless_lines_is_refused_before_any_is_read():
    path = write("a.gz", gzip.compress(b"1\n" * (1 << 19)) * 200)
    with pytest.raises(ValueError, match="250 times its size"):
        next(_text.TextFile(path).lines())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start", "piece", "end"),
    [
        ("a.txt", "", "ab cd ", ""),
        ("a.csv", "id,length\na,1\n", "ab,", ""),
        ("a.jsonl", '{"id": "a", "length": 1}\n{"x": [', "{},", "{}]}"),
    ],
)
def test_a_huge_line_takes_a_few_times_its_size(name, start, piece, end, monkeypatch):
    monkeypatch.setattr(delimited, "_MOST_CELLS", 1000)
    monkeypatch.setattr(json_files, "MAX_VALUES", 1000)
    size = 1_200_000
    write(name, start + piece * (size // len(piece)) + end)
    read("small" + name, start + piece + end, skip_bad=True)  # so that imports do not count
    tracemalloc.start()
    read_corpus(name, skip_bad=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7 * size


@pytest.mark.parametrize(
    ("cell", "limit"),
    [("x,1,y\n" * 300, "200 lines"), ("x" * 140_000, "131072")],
    ids=["lines", "characters"],
)
def test_a_closed_cell_beyond_a_limit_names_it(cell, limit):
    message = refusal(write("a.csv", f'id,length,text\na,1,x\nb,2,"{cell}"\nc,3,z\n'))
    assert "line 3" in message and limit in message and "not closed" not in message
    assert read_corpus("a.csv", skip_bad=True).ids == ["a", "c"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cap is Linux's")
def test_the_limit_on_unpacking_holds_under_a_cap_on_memory():
    path = write("a.gz", gzip.compress(b"1\n" * (1 << 22)) * 400).absolute()
    cap = "import resource; resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))"
    code = f"{cap}; import batching; batching.read_corpus({str(path)!r})"
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True
    )
    assert b"250 times its size" in done.stderr


def test_a_cut_gzip_file_is_never_half_read():
    packed = gzip.compress("".join(f"{i}\n" for i in range(9000)).encode())
    assert "cut short" in refusal(write("a.gz", packed[:-40]), skip_bad=True)


def test_a_long_line_is_refused_unless_it_is_a_json_document(monkeypatch):
    monkeypatch.setattr(_text.TextFile.__init__, "__defaults__", (None, 300_000))
    assert "line 2: longer than the limit" in refusal(write("a.txt", "a\n" + "b" * 900_000))
    assert len(read("a.json", json.dumps([{"duration": 1, "text": "b" * 900_000}]))) == 1


def test_a_document_that_the_memory_cannot_hold(monkeypatch):
    monkeypatch.setattr(_text.TextFile, "whole", lambda self: bytes(1 << 62))
    assert "a.json: too large for the memory" in refusal(write("a.json", "[1, 2]"))


def test_an_array_that_claims_terabytes():
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(file, header)
    assert "too short" in refusal(write("a.npy", file.getvalue()))


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
def test_deep_nesting(name):
    need("yaml")
    assert "nest" in refusal(write(name, "[" * 200_000 + "]" * 200_000))


def test_yaml_neither_explodes_nor_runs_code():
    need("yaml")
    lines = [f"- &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]" for i in range(30)]
    assert "aliases" in refusal(write("a.yaml", "\n".join(["- &a0 [1]", *lines])))
    assert "not valid YAML" in refusal(write("b.yaml", "- !!python/object/apply:os.mkdir [ran]"))
    assert not os.path.exists("ran")


SOURCES = [{"type": "file", "channels": [0], "source": "a.wav"}]
CUT = {"id": "a", "start": 0, "duration": 1.5, "channel": 0, "type": "MonoCut"}
CUT |= {"supervisions": [{"start": 0, "text": "x"}], "recording": {"sources": SOURCES}}
MIXED = {"id": "b", "type": "MixedCut", "tracks": [{"cut": CUT, "offset": 1}]}
CHIME = {"speaker": "F01", "wsj_name": "050C", "environment": "BUS", "start": 1, "end": 2}
SEEDS = {
    "a.csv": 'Title\nID;duration;wav;start;stop\na;1,5;"$r/a.wav";0;24000\nb;2;b.wav;0;32000\n',
    "a.tsv": "id\taudio\tn_frames\ttgt_text\na\ta.zip:1:2\t30\tx\nb\tb.npy\t40\ty\n",
    "b.tsv": "/root\na.wav\t16000\nb.wav\t8000\n",
    "c.tsv": 'client_id\taudio_file\tduration_ms\tsentence\nu\ta.mp3\t900\t"x\n',
    "cuts.jsonl": json_lines(CUT, MIXED),
    "nemo.json": json_lines(*({"audio_filepath": "a", "duration": 1, "offset": i} for i in (0, 1))),
    "data.list": json_lines({"key": "a", "wav": "a.wav", "txt": "x", "start": 0, "end": 1}),
    "keyed.json": json.dumps({"a": {"wav": {"file": "a.wav", "stop": 8000}, "length": "1"}}),
    "dt05_real.json": json.dumps([CHIME], indent=1),
    "a.yaml": "- id: a\n  duration: &d 1.5\n- {id: b, duration: *d}\n",
    "segments": "a r 0 1.5\nb r 1.5 2 A\n",
    "speech_shape": "a 298,80\nb 120,80\n",
    "a.rttm": "SPEAKER m 1 1.0 1.5 <NA> <NA> a <NA>\nSPEAKER m 1 3 2 <NA> <NA> b <NA>\n",
    "a.srt": "1\n00:00:01,000 --> 00:00:02,500\nx\n\n2\n00:00:03,000 --> 00:00:04,000\ny\n",
    "a.fa": ">a x\nACGT\nAC\n>b\nTT\n",
    "ids.csv": "id,tokens\na,\"['x', 'y']\"\nb,[1 2]\n",
    "chat.jsonl": json_lines(*[{"messages": [{"content": "a b"}]}] * 2),
    "a.txt": "1.5\n2\n1e3\n",
}
PIECES = [b"", b"null", b"[]", b"{}", b"-1", b"1e999", b"true", b"\xff", b"\0", b"9" * 5000]
PIECES += [bytes([byte]) for byte in b'"\n\r\t ,;:{}[]|*&.0']


@pytest.mark.slow
@pytest.mark.parametrize("name", SEEDS)
@settings(max_examples=60)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 999), st.integers(0, 9), st.sampled_from(PIECES)), max_size=3
    ),
    skip_bad=st.booleans(),
)
def test_a_mangled_file_gives_a_sound_corpus_or_a_clear_error(name, edits, skip_bad):
    need("yaml")
    content = SEEDS[name].encode()
    for position, size, piece in edits:
        position %= len(content) + 1
        content = content[:position] + piece + content[position + size :]
    try:
        corpus = read_corpus(write(name, content), skip_bad=skip_bad)
    except CorpusError as error:
        assert edits and name in str(error) and str(error).isprintable()
    else:
        assert len(set(corpus.ids)) == len(corpus.lengths) > 0
        assert np.isfinite(corpus.lengths).all() and (corpus.lengths >= 0).all()
        assert all(isinstance(value, str) for value in [*corpus.ids, *(corpus.texts or [])])
