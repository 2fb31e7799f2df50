"""Short ways to state what a source should give."""

import json

import pytest
import soundfile

from batching.corpora import CorpusError, read_corpus

from .trees import write


def items(corpus):
    return dict(zip(corpus.ids, corpus.lengths.tolist(), strict=True))


def read(name, content, **options):
    return read_corpus(write(name, content), **options)


def refusal(*sources, **options):
    """The message with which reading fails; it is always one line."""
    with pytest.raises(CorpusError) as caught:
        read_corpus(*sources, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def samples(path):
    return soundfile.read(path, dtype="float32")[0]
