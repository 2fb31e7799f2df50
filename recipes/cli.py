"""``python -m recipes``."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recipes import arguments as shared
from recipes.decode import TrainedModel
from recipes.frameworks import FRAMEWORKS, require_framework
from recipes.pipeline import STAGES, Run
from recipes.prepare import Preparation
from recipes.probe import report_budget, save_cost_model
from recipes.study.command import study


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. An error is one line and the status 1."""
    words = list(sys.argv[1:] if argv is None else argv)
    commands = {"study": study, "transcribe": transcribe}
    if words and words[0] in commands:
        return shared.status_of(lambda: commands[words[0]](words[1:]))
    return shared.status_of(lambda: train(words))


def train(words: Sequence[str]) -> None:
    """Train a speech recogniser, and report its padding, speed and word error rate."""
    others = "Also: python -m recipes study --help, python -m recipes transcribe --help"
    parser = argparse.ArgumentParser("python -m recipes", None, train.__doc__, others)
    shared.add_shared(parser)
    parser.add_argument("--strategy", metavar="SPEC", help="such as random or alternated:bins=12")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--until", choices=STAGES, default="score", help="stop after this stage")
    parser.add_argument("--show-config", action="store_true", help="list what --set can change")
    add = parser.add_argument_group("try the step instead of training").add_argument
    add("--calibrate", type=Path, metavar="FILE", help="time it, and save a cost model")
    add("--find-budget", type=shared.positive, metavar="BYTES", help="the largest that fits")
    arguments = parser.parse_args(words)
    config = shared.varied(shared.config_of(arguments), arguments.strategy, arguments.seed)
    if arguments.show_config:
        print("\n".join(f"{key}={value}" for key, value in config.settings().items()))
        return
    output = arguments.output or Path("exp", arguments.recipe, shared.run_name(config))
    runtime, data = shared.runtime_of(arguments, config), shared.data_folder(arguments)
    preparation = Preparation(config, arguments.corpus, data, output)
    run = Run(config, preparation, output, runtime, os.environ.get("RANK", "0") == "0")
    if arguments.corpus is None:
        run.say(shared.SYNTHETIC_NOTICE)
    if arguments.calibrate or arguments.find_budget:
        require_framework(config.training.framework)
        run.execute("features")
        if arguments.calibrate:
            save_cost_model(run, arguments.calibrate)
        if arguments.find_budget:
            report_budget(run, arguments.find_budget)
    elif results := run.execute(arguments.until):
        print(_report(results, output))


def transcribe(words: Sequence[str]) -> None:
    """Print each audio file's path and its words, parted by a tab."""
    parser = argparse.ArgumentParser("python -m recipes transcribe", None, transcribe.__doc__)
    parser.add_argument("model", type=Path, help="a run's output folder, or its model.npz")
    parser.add_argument("audio", type=Path, nargs="+")
    parser.add_argument("--framework", choices=FRAMEWORKS, help="default: one that is installed")
    arguments = parser.parse_args(words)
    path = arguments.model / "model.npz" if arguments.model.is_dir() else arguments.model
    model = TrainedModel.load(path)
    installed = next(filter(importlib.util.find_spec, FRAMEWORKS), FRAMEWORKS[0])
    recogniser = model.recogniser(arguments.framework or installed)
    for audio in arguments.audio:
        print(f"{audio}\t{model.transcribe(recogniser, audio)}")


def _report(results: dict[str, Any], output: Path) -> str:
    lines = []
    for name, each in results["sets"].items():
        rates = {group: part["wer"] for group, part in each.get("groups", {}).items()}
        groups = ", ".join(f"{group} {wer:.2%}" for group, wer in rates.items() if wer is not None)
        lines.append(f"{name}: WER {each['wer']:.2%} of {each['words']:,} words")
        lines[-1] += f" ({groups})" if groups else ""
    lines.append(
        f"{results['strategy']}: padding {results['padding']:.1%}, "
        f"{results['seconds_per_epoch']:.1f} s an epoch, word error rate {results['wer']:.2%}"
        + " (synthetic corpus)"
        * results["synthetic"]
    )
    return "\n".join([*lines, f"results: {output / 'results.json'}"])
