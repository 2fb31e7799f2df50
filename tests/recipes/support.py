"""Running the recipes on next to nothing."""

import json

from recipes.cli import main


def settings(*assignments):
    return [word for assignment in assignments for word in ("--set", assignment)]


SMALL_MODEL = [*settings("model.layers=1", "model.hidden=8"), "--epochs", 2]
TINY = [
    *SMALL_MODEL,
    *settings("data.train_strings=16", "data.dev_strings=3", "data.test_strings=4"),
    *settings("data.longest=4", "training.batch_size=4"),
]


def run(*words):
    return main([str(word) for word in words])


def results_of(output):
    return json.loads((output / "results.json").read_text())
