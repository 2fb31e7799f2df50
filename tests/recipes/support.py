"""Running the recipes on next to nothing."""

import json

from batching.cli import main
from tests.corpora.trees import SENTENCES, sphinx_tree, write


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


SMALL_MODEL = [*settings("model.layers=1", "model.hidden=8"), "--epochs", 2]
TINY_DATA = [
    *settings("data.train_strings=16", "data.dev_strings=3", "data.test_strings=4"),
    *settings("data.longest=4", "training.batch_size=4"),
]
TINY = [*SMALL_MODEL, *TINY_DATA]


def run(*words):
    """Run a command; one that starts with a recipe's name is ``batching recipe``."""
    command = [] if words[0] in ("study", "transcribe", "score") else ["recipe"]
    return main([*command, *map(str, words)])


def step_log(output):
    return [json.loads(line) for line in (output / "steps.jsonl").read_text().splitlines()]


def results_of(output):
    return json.loads((output / "results.json").read_text())


def tiny_an4(root):
    """Write AN4's layout with four training speakers; returns the flags that train on it."""
    sphinx_tree(root, speakers=(4, 2), per_speaker=3, suffix=".flac")
    words = sorted({word for text in SENTENCES for word in text.split()} | {"UNSAID"})
    write(root / "etc/an4.dic", "".join(f"{word} {' '.join(word[:3])}\n" for word in words))
    small = settings("data.check_counts=false", "data.dev_speakers=1", "model.channels=2")
    small += settings("model.blocks=1", "augment.speeds=0.9,1")
    return ["an4", "--corpus", root, *SMALL_MODEL, *small]
