"""The decode stage: greedy hypotheses for dev and test, and beam search tuned on dev."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..config import Decoding
from ..data.inputs import Inputs
from ..decoding import arpa
from ..decoding.batches import decode
from ..decoding.beam import BeamSearch
from ..files import read_json, write_json, write_text
from ..models.trained import TrainedModel
from .prepare import PreparedSet

MAX_TUNING_UTTERANCES = 500
SEARCH_FILES = ("lm.arpa", "search.json")


def decode_sets(
    model: TrainedModel,
    framework: str,
    options: Decoding,
    sets: dict[str, PreparedSet],
    folder: Path,
    say: Callable[[str], None],
) -> None:
    """Write ``hypotheses.json``, and after a beam search what `saved_search` reads."""
    recogniser = model.recogniser(framework)

    def run(each: PreparedSet, finish: Callable[[np.ndarray], Any], stride: int = 1) -> list[Any]:
        inputs = Inputs(each.store, model.frontend, range(0, len(each.ids), stride))
        return decode(recogniser, inputs.__getitem__, inputs.steps, finish)

    search = None
    if options.width:
        if options.lm is None:
            train = sets["train"]
            write_text(folder / "lm.arpa", arpa.estimate(train.original_texts, options.order))
        search = BeamSearch(
            model.vocabulary, replace(options, lm=options.lm or f"{folder}/lm.arpa")
        )
        dev = [each for name, each in sets.items() if name.startswith("dev")]
        stride = -(-sum(len(each.ids) for each in dev) // MAX_TUNING_UTTERANCES)
        search.tune(
            [scores for each in dev for scores in run(each, np.copy, stride)],
            [text for each in dev for text in each.texts[::stride]],
        )
        tuned = search.options
        say(
            f"decode: {search.report()}; lm_weight {tuned.lm_weight:g}, "
            f"word_score {tuned.word_score:g}"
        )
        saved = {
            "beam": tuned.width,
            "lm": str(Path(options.lm).resolve()) if options.lm else "lm.arpa",
            "lexicon": options.lexicon and str(Path(options.lexicon).resolve()),
            "lm_weight": tuned.lm_weight,
            "word_score": tuned.word_score,
        }
        write_json(folder / "search.json", saved)

    def both(scores: np.ndarray) -> tuple[str, str]:
        greedy = model.vocabulary.best_path(scores)
        return greedy, search(scores) if search else greedy

    pairs = {name: run(each, both) for name, each in sets.items() if name != "train"}
    hypotheses = {
        key: {name: [pair[side] for pair in each] for name, each in pairs.items()}
        for side, key in enumerate(("greedy", "sets"))
    }
    write_json(folder / "hypotheses.json", hypotheses)


def saved_search(folder: Path) -> Decoding:
    """How the run in ``folder`` decoded, with its tuned weights."""
    if not (folder / "search.json").exists():
        return Decoding()
    saved = read_json(folder / "search.json")
    return replace(Decoding(**saved), lm=str(folder / saved["lm"]))
