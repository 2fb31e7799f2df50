"""What the commands for a single run and for a study share."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import batching
from recipes.catalogue import RECIPES, SYNTHETIC_DIGITS
from recipes.config import Config, Runtime
from recipes.frameworks import FRAMEWORKS

SYNTHETIC_NOTICE = "No --corpus: using a small synthetic corpus, whose digits are not real speech."


def status_of(command: Callable[[], object]) -> int:
    """Run a command. An error is one line, unless ``RECIPES_TRACEBACK`` is set."""
    try:
        command()
    except (ValueError, TypeError, OSError, ImportError) as error:
        if os.environ.get("RECIPES_TRACEBACK"):
            raise
        print(f"recipes: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("recipes: interrupted; the same command resumes", file=sys.stderr)
        return 130
    return 0


def add_shared(parser: argparse.ArgumentParser) -> None:
    """Add the recipe's name, its settings and the ways to feed it."""
    add = parser.add_argument
    add("recipe", choices=RECIPES, metavar="NAME", help=", ".join(RECIPES))
    add("--corpus", type=Path, metavar="PATH", help="without it, digits synthesises its own")
    add("--framework", choices=FRAMEWORKS, help="default: torch")
    add("--epochs", type=positive, metavar="N")
    add(
        "--batch-size",
        type=positive,
        metavar="N",
        help="items a batch; replaces the recipe's limit",
    )
    add("--budget", metavar="X", help="padded seconds a batch; replaces the recipe's limit")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="such as model.layers=3")
    add("--output", type=Path, metavar="DIR", help="default: a folder under exp/NAME")
    add("--data", type=Path, metavar="DIR", help="for the features; default: exp/NAME/data, or "
        "data under --output")  # fmt: skip
    add = parser.add_argument_group("speed (the result stays the same)").add_argument
    add("--jobs", type=positive, default=_cores(), metavar="N", help="processes for the features")
    add("--workers", type=_count, default=0, metavar="N", help="the data loader's workers")
    add("--resident", action="store_true", help="keep the features on the device (torch)")
    add("--cache", type=Path, metavar="DIR", help="cache the model's inputs on a faster disk")
    add("--cache-bytes", type=positive, default=Runtime.cache_bytes, metavar="N")
    add("--checkpoint-seconds", type=_count, default=Runtime.checkpoint_seconds, metavar="N")


def positive(text: str) -> int:
    """A whole number from 1."""
    return _count(text, least=1)


def config_of(arguments: argparse.Namespace) -> Config:
    """The named recipe, with the flags' changes."""
    config = RECIPES[arguments.recipe]
    if arguments.corpus is None and arguments.recipe == "digits":
        config = SYNTHETIC_DIGITS
    elif arguments.corpus is None and arguments.recipe == "digits-hard":
        raise ValueError(
            "digits-hard needs --corpus, the path of a Free Spoken Digit Dataset clone"
        )
    flags = {name: getattr(arguments, name) for name in ("framework", "epochs")}
    changes = [f"training.{name}={value}" for name, value in flags.items() if value is not None]
    if arguments.batch_size or arguments.budget:
        changes += [
            f"training.{name}={getattr(arguments, name)}" for name in ("batch_size", "budget")
        ]
    return config.updated([*changes, *arguments.set])


def varied(config: Config, strategy: str | None, seed: int | None) -> Config:
    """The config with a strategy and a seed. A wrong strategy fails here, before any work."""
    changes: dict[str, Any] = {"strategy": strategy, "seed": seed}
    training = replace(config.training, **{k: v for k, v in changes.items() if v is not None})
    limits = {"batch_size": training.batch_size, "budget": training.budget}
    batching.create(training.strategy, [0.0] * 8, seed=training.seed, **limits)
    return replace(config, training=training)


def runtime_of(arguments: argparse.Namespace, config: Config) -> Runtime:
    """The flags for speed."""
    if arguments.resident and config.training.framework != "torch":
        raise ValueError("--resident needs --framework torch")
    if arguments.resident and (arguments.workers or arguments.cache):
        raise ValueError("--resident needs no loader: leave out --workers and --cache")
    return Runtime(**{field.name: getattr(arguments, field.name) for field in fields(Runtime)})


def data_folder(arguments: argparse.Namespace) -> Path:
    """Where the features go."""
    return arguments.data or (arguments.output or Path("exp", arguments.recipe)) / "data"


def run_name(config: Config) -> str:
    """A folder name such as ``torch-alternated_bins_12-seed0``."""
    training = config.training
    strategy = re.sub(r"[^\w.]+", "_", training.strategy)
    return f"{training.framework}-{strategy}-seed{training.seed}"


def _count(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"must be a whole number from {least}, got {text!r}")
    return int(text)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
