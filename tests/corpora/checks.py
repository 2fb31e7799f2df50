"""Short ways to state what a source should give."""

import argparse
import json
import re
import shlex

import pytest
import soundfile

from batching.cli.source import add_source_arguments, read_source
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


SWITCH = r"--(?:skip-bad|from-audio|whole-files)"
OPTION = rf"(?:{SWITCH}|--[\w-]+ (?:'[^']*'|[^\s;]+))"


def suggestions(message):
    """The arguments of each way forward that an error names, but for those that need a folder."""
    message = re.sub(r" \(no items.*|--audio-root (says|DIR)[^;]*", "", message)
    for way in re.finditer(rf"(--[\w-]+) takes one of ([^;]+)|{OPTION}(?: {OPTION})*", message):
        if way[1]:
            yield from ([way[1], name] for name in way[2].split(", "))
        else:
            yield shlex.split(way[0])


def follow(path, way):
    parser = argparse.ArgumentParser()
    add_source_arguments(parser)
    return read_source(parser.parse_args([str(path), *way]))


def answers(path):
    """The lengths that each suggestion gives."""
    return [follow(path, way).lengths.tolist() for way in suggestions(refusal(path))]


def check_suggestions(path):
    ways = list(suggestions(refusal(path)))
    assert ways
    return [follow(path, way) for way in ways]
