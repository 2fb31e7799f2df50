"""``batching recipe``."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data.sampling import Strategy
from ..models import load_framework, require_framework
from ..stages.prepare import Preparation
from ..stages.probe import report_budget, save_cost_model
from ..stages.run import STAGES, Run
from . import arguments as shared


def recipe(words: Sequence[str], program: str) -> None:
    """Train a speech recogniser, and report its padding, speed and word error rate."""
    others = "Also: batching study --help, batching transcribe --help"
    parser = argparse.ArgumentParser(program, None, recipe.__doc__, others)
    shared.add_shared(parser)
    parser.add_argument("--strategy", metavar="SPEC", help="such as random or alternated:bins=12")
    parser.add_argument("--seed", type=int, metavar="N")
    parser.add_argument("--until", choices=STAGES, default="score", help="stop after this stage")
    parser.add_argument("--show-config", action="store_true", help="list what --set can change")
    add = parser.add_argument_group("try the step instead of training").add_argument
    add("--calibrate", type=Path, metavar="FILE", help="time it, and save a cost model")
    add("--find-budget", type=shared.positive, metavar="BYTES", help="the largest that fits")
    arguments = parser.parse_args(words)
    config = shared.config_of(arguments)
    strategy = config.training.strategy if arguments.strategy is None else arguments.strategy
    config = shared.varied(config, shared.named_strategy(arguments, strategy), arguments.seed)
    if arguments.calibrate and Strategy.parse(config.training.strategy).packed:
        raise ValueError("a cost model is one of padded batches: calibrate without --packed")
    if arguments.show_config:
        print("\n".join(f"{key}={value}" for key, value in config.settings().items()))
        return
    output = arguments.output or Path("exp", arguments.recipe, config.run_name)
    runtime, data = shared.runtime_of(arguments, config), shared.data_folder(arguments)
    preparation = Preparation(config, arguments.corpus, data, output)
    run = Run(config, preparation, output, runtime, _is_first_rank(config.training.framework))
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
        print(_report(results, run))


def _is_first_rank(framework: str) -> bool:
    if framework == "mxnet" and "DMLC_ROLE" in os.environ:
        # A server or the scheduler does its work, and exits, while MXNet is being imported.
        return load_framework(framework).Ranks().rank == 0
    return os.environ.get("RANK", "0") == "0"


def _report(results: dict[str, Any], run: Run) -> str:
    lines = []
    for name, each in results["sets"].items():
        rates = {group: part["wer"] for group, part in each.get("groups", {}).items()}
        groups = ", ".join(f"{group} {wer:.2%}" for group, wer in rates.items() if wer is not None)
        lines.append(f"{name}: WER {each['wer']:.2%} of {each['words']:,} words")
        lines[-1] += f" ({groups})" if groups else ""
    if run.config.decoding.width:
        lines.append(
            f"without beam search: dev {results['greedy_dev_wer']:.2%}, "
            f"test {results['greedy_wer']:.2%}"
        )
    lines.append(
        f"{results['strategy']}: padding {results['padding']:.1%}, "
        f"{results['seconds_per_epoch']:.1f} s an epoch, word error rate {results['wer']:.2%}"
        + " (synthetic corpus)"
        * results["synthetic"]
    )
    lines.append(f"this run's own copy of its files: {run.own_folder}")
    return "\n".join([*lines, f"results: {run.output / 'results.json'}"])
