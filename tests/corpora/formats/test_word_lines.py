"""A word on each line, where something other than an empty line ends a sentence."""

import pytest

from batching.corpora import read_corpus
from tests.corpora.trees import write

VERTICAL = '<s id="1">\nWe\tPP\nsat\tVVD\n<g/>\n,\t,\n</s>\n<s>\n#\tSYM\nnine\tCD\n</s>\n'
TABLE = 'word,tag\nWe,O\nsat,O\n",",O\n{}\n#,O\nnine,B-NUM\n'
FILES = {
    "parsed.txt": "We\t名詞,一般,*\nsat\t動詞,*,*\n,\t記号,*,*\nEOS\n"
    "#\t記号,*,*\nnine\t名詞,数,*\nEOS\n",
    "bare.vert": VERTICAL,
    "whole.vert": f'<doc id="a">\n{VERTICAL}</doc>\n',
    "empty-line.csv": TABLE.format(""),
    "titled.csv": "Tagged in May\n\n" + TABLE.format("").replace("tag\n", "tag,\n"),
    "empty-row.csv": TABLE.format(","),
    "named-once.csv": 'Sentence #,Word,Tag\nSentence: 1,We,O\n,,\n,sat,O\n,",",O\n'
    "Sentence: 2,#,O\n,nine,O\n",
    "numbered.tsv": "sentence_id\twords\tlabels\n0\tWe\tO\n0\tsat\tO\n0\t,\tO\n"
    "1\t#\tO\n1\tnine\tO\n",
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_layout_gives_the_same_sentences(tmp_path, name, line_end):
    corpus = read_corpus(write(tmp_path / name, FILES[name].replace("\n", line_end).encode()))
    assert corpus.texts == ["We sat ,", "# nine"]
    assert corpus.lengths.tolist() == [3, 2]


def test_a_table_with_a_sentence_in_each_row_stays_a_table(tmp_path):
    path = write(tmp_path / "a.csv", "sentence_id,tokens,label\n0,12,good\n1,7,bad\n2,30,bad\n")
    assert read_corpus(path).lengths.tolist() == [12, 7, 30]


def test_words_with_their_times_stay_a_table(tmp_path):
    text = "sentence_id,word,pos,start,end\n0,We,PP,0,0.5\n0,sat,VVD,0.5,1.25\n"
    assert read_corpus(write(tmp_path / "a.csv", text)).lengths.tolist() == [0.5, 0.75]
