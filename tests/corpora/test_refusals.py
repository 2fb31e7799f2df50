"""What is not understood is refused, and the options that the error suggests work."""

import re

import pytest

from tests.support import need

from .checks import check_suggestions, json_lines, read, refusal
from .trees import write

SENTENCES = ["the kettle is on", "we left the gate open", "bring two chairs"] * 4


def lines(form):
    return "".join(form.format(i=i, text=t, bit=i % 2) + "\n" for i, t in enumerate(SENTENCES))


WORDS = ["a", "an", "the", "that", "which", "about", "of", "to", "in", "with", "from", "between"]
REFUSED = {
    "lexicon.txt": ("ABOUT AH0 B AW1 T\nCAT K AE1 T\nSEVEN S EH1 V AH0 N\n", "phones"),
    "ipa.txt": ("about ə b aʊ t\ncat k æ t\nthin θ ɪ n\n", "phones"),  # noqa: RUF001
    "tags.txt": ("Ann B\nsang O\nwell O\n", "tags"),
    "counts.txt": ("".join(f"{w} {9000 // n}\n" for n, w in enumerate(WORDS, 1)), "counts"),
    "words.txt": ("".join(f"{w} {n}\n" for n, w in enumerate(["<eps>", *WORDS])), "counts"),
    "names.txt": (lines("set/speaker/u{i}"), "names"),
    "chinese.txt": ("今天天气很好。\n我们去公园吧。\n", "without spaces"),
    "transcripts.txt": (lines("utt{i} {text}"), "ids, each followed by a text"),
    "pairs.txt": (lines("{text}\tund {text}"), "a table without a header"),
    "train.lst": (lines("u{i} spk{i} 15{i}0.5 {text}"), "columns"),
    "train.seg": (lines("u{i} rec {i}.25 {i}.75"), "--start-column 3 --end-column 4"),
    "hyp.txt": (lines("{text} (spk_{i})"), "followed by its id"),
    "pairs.tsv": (lines("so now {text}\tund {text}"), "cannot tell"),
    "tags.conll": ("Ann NNP B-PER\nsang VBD O\nwell RB O\n" * 4, "columns"),
    "phones.txt": ("".join(f"{i}07 {i + 1}07 a\n" for i in range(1, 13)), "labels with times"),
    "script.py": ("import os\nx = os.path.join(a_b, 'c/d')\nprint(x[0], y_1)\n", "code"),
    "ids.txt": (lines("101 7{i} 2054 102 [SEP]"), "labels with times|columns"),
    "sentiment.tsv": (lines("{text} {i}x\t{bit}"), "cannot tell"),
    "texts.jsonl": (json_lines(*({"text": t, "meta": {"a": 1}} for t in SENTENCES)), "cannot tell"),
    "pairs.jsonl": (json_lines(*[{"src_tokens": [1], "tgt_tokens": [1, 2]}] * 12), "cannot tell"),
    "mixed.csv": ("name,what was said,size\n" + lines("u{i},{text},{i}.5"), "cannot tell"),
    "two.csv": ("id,source_len,target_len\n" + lines("u{i},{i},4"), "which length"),
    "marks.csv": ("id,length\n" + lines('u{i},"1,23{bit}"'), "fraction or thousands"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_every_suggested_option_reads_the_whole_file(name):
    content, seems = REFUSED[name]
    assert re.search(seems, refusal(write(name, content)))
    for corpus in check_suggestions(name):
        assert len(corpus) >= content.count("\n") - name.endswith(".csv")


@pytest.mark.slow
def test_the_suggestions_for_parquet_cover_unfamiliar_columns():
    table = need("pyarrow").table({"body": SENTENCES, "size": [9, 2] * 6, "blob": [b"x y"] * 12})
    need("pyarrow.parquet").write_table(table, "a.parquet")
    assert [corpus.lengths.sum() for corpus in check_suggestions("a.parquet")] == [66, 48]


def test_skipping_is_suggested_only_where_most_items_stay():
    assert "--skip-bad leaves out 1 of 3" in refusal(write("a.csv", "id,length\na,1\nb,x\nc,2\n"))
    message = refusal(write("b.csv", "id,duration\na,1\nb,x\nc,y\n"))
    assert "line 3" in message and "2 of 3 items are bad" in message and "--skip" not in message


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ('File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n2.5\n1\n0\n2.5\n', "TextGrid"),
        ('<?xml version="1.0"?>\n<seg id="1">good day to you</seg>\n', "XML"),
        ("#\n0.25 125 pau\n0.4 125 a\n", "xwaves"),
        ("@read1\nACGT\n+\nIIII\n", "FASTQ"),
        ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "Git LFS"),
    ],
)
def test_formats_that_are_refused_by_name(content, name):
    assert name in refusal(write("a.txt", content))


@pytest.mark.parametrize("form", ["{word} {n}.5", "{word}_1 {n}", "{word:x<8} {n}"])
def test_ids_that_resemble_words_keep_their_lengths(form):
    content = "".join(form.format(word=word, n=n) + "\n" for n, word in enumerate(WORDS))
    assert read("a.txt", content).lengths.astype(int).tolist() == list(range(len(WORDS)))


def test_numbers_that_are_no_lengths():
    assert "speakers" in refusal(write("utt2spk", "a 103\nb 104\n"))
    assert "not a length" in refusal(write("a.jsonl", json_lines(*[{"duration": ["x"]}] * 2)))


@pytest.mark.parametrize(
    "content",
    [
        "In 1984, he paid $3.50 for it.\nYes.\nIt was, e.g., too much (or so I think).\n",
        "Привет , мир !\nनमस्ते दुनिया कैसे हो\n",
        "the <unk> rose N % in the quar@@ ter\n▁good ▁d ay\n",
        "今天 天气 很 好\n我们 去 公园 吧\n",
        "Look at it\n",
        "a b c\nd e\nf g h i\n",
        "One line alone is prose too\n",
    ],
)
def test_prose_needs_no_option(content):
    assert read("a.txt", content).lengths.tolist() == [len(s.split()) for s in content.splitlines()]
