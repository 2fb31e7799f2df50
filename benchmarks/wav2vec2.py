"""Time and word errors of the wav2vec 2.0 examples: our batches, the stock ones and single clips.

    python -m benchmarks.wav2vec2 transcribe path/to/an4 --split test
    python -m benchmarks.wav2vec2 finetune path/to/an4 --every 24 --epochs 1

Further arguments go to the example. Times are CPU seconds on one thread, without the imports.
"""

from __future__ import annotations

import argparse
import contextlib
import runpy
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jiwer
import torch
import transformers

import batching
import batching.transformers

from .tables import print_table

EXAMPLES = Path(__file__).parent.parent / "examples"
BATCHES = {
    "One clip at a time": ["--baseline=stock", "--batch-size=1"],
    "Stock": ["--baseline=stock"],
    "Ours": [],
}


def run_example(script: str, arguments: list[str]) -> tuple[dict[str, Any], float]:
    """Its variables, and the time that it took."""
    start = time.process_time()
    with mock.patch("sys.argv", [script, *arguments]), contextlib.redirect_stdout(sys.stderr):
        names = runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return names, time.process_time() - start


def transcribe(arguments: list[str]) -> None:
    run_example("transcribe.py", [*arguments, f"--every={sys.maxsize}"])  # one clip, to warm up
    rows = []
    alone = None
    for title, flags in BATCHES.items():
        names, seconds = run_example("transcribe.py", [*arguments, *flags])
        corpus = names["corpus"]
        texts = names["texts"]
        alone = alone or texts
        changed = sum(one != other for one, other in zip(texts, alone, strict=True))
        padding = batching.measure(corpus.lengths, list(names["batches"])).padding
        errors = jiwer.wer(corpus.texts, texts)
        rows.append([title, f"{padding:.1%}", f"{seconds:.0f}", f"{errors:.1%}", changed])
    header = ["Batches", "Padding", "Seconds", "Word errors", "Texts unlike a single clip's"]
    print_table(f"Transcribing {len(corpus)} utterances", header, rows)


@contextlib.contextmanager
def timing_the_training() -> Iterator[list[float]]:
    """Note the time of each ``train``, without loading the model and scoring it."""
    times = []
    train = transformers.Trainer.train

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.process_time()
        result = train(*arguments, **options)
        times.append(time.process_time() - start)
        return result

    with mock.patch.object(transformers.Trainer, "train", timed):
        yield times


def finetune(arguments: list[str]) -> None:
    rows = []
    for title, flags in BATCHES.items():
        with tempfile.TemporaryDirectory() as output, timing_the_training() as times:
            names, _ = run_example("finetune_wav2vec2.py", [*arguments, *flags, "--output", output])
        state = names["trainer"].state
        errors = state.log_history[-1]["eval_wer"]
        rows.append([title, state.global_step, f"{sum(times):.0f}", f"{errors:.1%}"])
    title = f"Training on {len(names['train_set'])} utterances, scoring {len(names['test_set'])}"
    print_table(title, ["Batches", "Updates", "Seconds of training", "Word errors"], rows)


def main() -> None:
    examples = {"transcribe": transcribe, "finetune": finetune}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("example", choices=examples)
    options, arguments = parser.parse_known_args()
    torch.set_num_threads(1)
    examples[options.example](arguments)


if __name__ == "__main__":
    main()
