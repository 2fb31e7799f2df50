"""An error or a note that names an option is followed here, and must lead to the right lengths.

Those on tables are followed in ``test_tables``, ``test_refusals`` and ``test_kinds``.
"""

import io
import tarfile

import numpy as np
import pytest

from batching.corpora import CorpusError, read_corpus
from batching.corpora.options import flag
from tests.support import need

from .checks import json_lines
from .trees import write, write_audio


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def said(source, **options):
    try:
        return read_corpus(source, **options).describe()
    except CorpusError as error:
        return str(error)


NEMO = json_lines({"audio_filepath": "a.wav", "duration": 1500})
CHUNKS = "ID,duration,wav,start,stop\na,9,a.wav,0,8000\nb,9,a.wav,8000,24000\n"
THOUSANDS = "id;seconds\na;3.120\nb;{}\n"
GBK = "id,length\n你好,1\n".encode("gbk")
ROOT = {"audio_root": "moved"}
# The file, its content, what is said of it, the option that this names, and the lengths with it.
CASES = [
    ("a.csv", "wav\n/old/a.wav\n", "no audio file", ROOT, [0.5]),
    ("a.fileids", "a\n", "this Sphinx list", ROOT, [0.5]),
    (
        "a.csv",
        "wav,duration\nmoved/a.wav,9\nmoved/b.wav,9\n",
        "do not fit",
        {"from_audio": True},
        [0.5, 1],
    ),
    ("wav.scp", "a cat moved/a.wav |\n", "is a command", {"allow_commands": True}, [0.5]),
    ("a.csv", "id,length\na,1\nb,x\n", "leaves out 1", {"skip_bad": True}, [1]),
    ("a.csv", GBK, "line 2: not valid", {"encoding": "gbk"}, [1]),
    ("a.csv", b"id,length\n\x81\xe9,1\n", "line 2: not valid", {"encoding": "latin-1"}, [1]),
    ("a.csv", "id,duration\na,1500\n", "long for seconds", {"unit": "ms"}, [1.5]),
    ("nemo.json", NEMO, "long for seconds", {"unit": "ms"}, [1.5]),
    ("a.csv", "start,end\n0,500\n", "long for seconds", {"unit": "ms"}, [0.5]),
    ("a.csv", "start,end,text\n0,1500,see you then\n", "long for seconds", {"unit": "s"}, [1500]),
    ("a.txt", "1500\n250\n", "unit not stated", {"unit": "ms"}, [1.5, 0.25]),
    ("utt2num_frames", "a 150\n", "0.01 s apart", {"per_second": 100}, [1.5]),
    ("a.csv", CHUNKS, "RATE gives seconds", {"per_second": 16000}, [0.5, 1]),
    ("a.csv", THOUSANDS.format("1.475"), "read as a fraction", {"decimal": ","}, [3120, 1475]),
    ("a.csv", THOUSANDS.format("960"), "fraction or thousands", {"decimal": ","}, [3120, 960]),
    ("a.jsonl", json_lines({"duration": "1,234"}), "may be 1.234", {"decimal": ","}, [1.234]),
    ("a.csv", "id,duration,frames\na,1,100\n", "also takes frames", {"column": "frames"}, [100]),
    ("a.csv", "who,n,length\nx,1,5\nx,2,6\n", "names repeat", {"id_column": "n"}, [5, 6]),
    ("a.npy", npy([[1, 2], [3, 4]]), "not one length an item", {"column": "1"}, [1, 3]),
]


@pytest.mark.parametrize(("name", "content", "words", "option", "lengths"), CASES)
def test_following_what_is_said_of_a_file(name, content, words, option, lengths):
    write_audio("moved/a.wav", 0.5)
    write_audio("moved/b.wav", 1)
    message = said(write(name, content))
    assert words in message and all(flag(key) in message for key in option)
    assert read_corpus(name, **option).lengths.tolist() == lengths
    assert words not in said(name, **option)


def test_following_what_is_said_of_a_wrong_option():
    write("d/utt2dur", "a 1.5\n")
    assert "--column takes one of the files utt2dur" in said("d", column="x")
    assert read_corpus("d", column="utt2dur").lengths.tolist() == [1.5]

    write("a.txt", "so be it\n")
    assert "--unit words or --unit characters" in said("a.txt", unit="tokens")
    assert read_corpus("a.txt", unit="characters").lengths.tolist() == [8]
    assert "--format names its format" in said("a.txt", format="nemo")
    assert read_corpus("a.txt", format="text").lengths.tolist() == [3]

    write("a.csv", "id;duration\na;1,5\n")
    assert "--decimal sets it" in said("a.csv", decimal=".")
    assert read_corpus("a.csv", decimal=",").lengths.tolist() == [1.5]


def test_following_the_advice_on_shards():
    with tarfile.open(write("moved/0.tar", b""), "w") as shard:
        shard.add(write_audio("a.wav", 0.5))
    assert "--audio-root says where the shards are" in said(write("data.list", "/old/0.tar\n"))
    assert read_corpus("data.list", audio_root="moved").lengths.tolist() == [0.5]


def test_yaml_is_read_under_its_one_key_and_says_so():
    need("yaml")
    text = "name: talks\nclips:\n  - {id: 007, duration: 1.5}\n  - {id: b, duration: 2}\n"
    corpus = read_corpus(write("a.yaml", text))
    assert (list(corpus.ids), corpus.lengths.tolist()) == (["007", "b"], [1.5, 2])
    assert "under 'clips'" in corpus.describe()
