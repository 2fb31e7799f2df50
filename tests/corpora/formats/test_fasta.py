import os

from batching.corpora import read_corpus
from tests.corpora.checks import items, read, refusal
from tests.corpora.trees import write

GENES = ";old comment\n>sp|P1|A first, of two\nMKV\nLA*\n\n>b\nacgtn\n>empty\n"


def test_wrapped_sequences():
    corpus = read("genes.txt", GENES)
    assert (items(corpus), corpus.unit) == ({"sp|P1|A": 6, "b": 5, "empty": 0}, "characters")


def test_the_index_is_used_unless_it_is_older():
    write("a.fa", GENES), write("a.fa.fai", "chr1\t900\t6\t60\t61\n")
    assert items(read_corpus("a.fa")) == items(read_corpus("a.fa.fai")) == {"chr1": 900}
    os.utime("a.fa.fai", (0, 0))
    assert len(read_corpus("a.fa")) == 3


def test_a_sequence_with_digits_is_bad():
    assert "line 9: line 10 of this" in refusal(write("a.fa", GENES + ">c\n1 acgt\n"))


def test_a_quoted_mail_is_not_fasta():
    assert read("a.txt", "> Will you come?\nI think so.\nSee you there.\n").unit == "words"
