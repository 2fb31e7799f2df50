"""A run: prepare, features, train, decode and score, each done only if it has to be."""

from __future__ import annotations

import functools
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Config, Runtime
from ..decoding import beam
from ..decoding.score import pooled, score
from ..files import file_digest, read_json, write_json, write_text
from ..models import load_framework, require_framework
from ..models.trained import TrainedModel, model_file
from .decode import SEARCH_FILES, decode_sets, saved_search
from .prepare import Preparation, PreparedSet
from .publish import publish
from .stage import Stage
from .train import Trainer

STAGES = ("prepare", "features", "train", "decode", "score")
FILE_SETTINGS = ("training.init", "model.lexicon", "decoding.lm", "decoding.lexicon")


@dataclass
class Run:
    """One config, trained in ``output``. Runs may share their ``preparation``."""

    config: Config
    preparation: Preparation
    output: Path
    runtime: Runtime
    leading: bool = True

    def __post_init__(self) -> None:
        settings = self._identity("model", "augment", "training")
        self.training = Stage(self.output, "train", settings, after=self.preparation.features)
        self.decoding = Stage(
            self.output, "decode", self._identity("decoding"), after=self.training
        )
        self.scoring = Stage(self.output, "score", {}, after=self.decoding)

    def _identity(self, *sections: str) -> dict[str, Any]:
        """A file counts by its content, so an edit redoes the stage and a move does not."""
        return {
            key: file_digest(model_file(Path(value))) if key in FILE_SETTINGS else value
            for key, value in self.config.identity(*sections).items()
        }

    @property
    def own_folder(self) -> Path:
        """Where this run's results stay when another run uses the same output folder."""
        digest = self.scoring.folder.name.partition("-")[2]
        return self.output / "runs" / f"{self.config.run_name}-{digest}"

    def results(self) -> dict[str, Any]:
        """The content of the finished run's ``results.json``."""
        results = read_json(self.scoring.folder / "results.json")
        # The first release decoded greedily, and had no keys for that.
        return {"greedy_wer": results["wer"], "greedy_dev_wer": results["dev_wer"], **results}

    def say(self, message: str) -> None:
        """Print, on the first rank."""
        if self.leading:
            print(message, flush=True)

    def execute(self, until: str = "score") -> dict[str, Any] | None:
        """Run the stages up to and including ``until``; returns the results if it is the last."""
        stages = STAGES[: STAGES.index(until) + 1]
        if "train" in stages:
            require_framework(self.config.training.framework)
        if "decode" in stages and self.config.decoding.width and not beam.is_installed():
            raise ValueError(beam.INSTALL)
        self.preparation.prepare(self.say)
        if "features" in stages:
            self.preparation.compute_features(self.runtime.jobs, self.say)
        if "train" in stages:
            self._train()
        if "decode" in stages and self.leading:
            self.decoding.run(self._decode, self.say)
        if "score" in stages and self.leading:
            self.scoring.run(self._score, self.say)
            return self._publish()
        return None

    @functools.cached_property
    def _sets(self) -> dict[str, PreparedSet]:
        return self.preparation.load()

    def _train(self) -> None:
        if self.training.done:
            self.say("train: already done")
            return
        with closing(load_framework(self.config.training.framework).Ranks()) as ranks:

            def work(folder: Path) -> None:
                Trainer(self.config, self.runtime, self._sets, folder, ranks, self.say).run()

            if self.leading:
                self.training.run(work, self.say, wait=False)
            else:
                work(self.training.folder)

    def _decode(self, folder: Path) -> None:
        model = TrainedModel.load(self.training.folder / "model.npz")
        framework, options = self.config.training.framework, self.config.decoding
        decode_sets(model, framework, options, self._sets, folder, self.say)

    def _score(self, folder: Path) -> None:
        hypotheses = read_json(self.decoding.folder / "hypotheses.json")
        scores, greedy, lines = {}, {}, ["set\tid\treference\thypothesis"]
        for name, texts in hypotheses["sets"].items():
            each = self._sets[name]
            scores[name] = score(each.texts, texts, each.groups)
            greedy[name] = score(each.texts, hypotheses.get("greedy", {}).get(name, texts))
            for row in zip(each.ids, each.texts, texts, strict=True):
                lines.append("\t".join(" ".join(cell.split()) for cell in (name, *row)))
        write_text(folder / "hypotheses.tsv", "\n".join(lines) + "\n")
        rates = {
            prefix + key: pooled(v for name, v in sets.items() if name.startswith(role))["wer"]
            for prefix, sets in (("", scores), ("greedy_", greedy))
            for key, role in (("wer", "test"), ("dev_wer", "dev"))
        }
        search = saved_search(self.decoding.folder)
        details = {
            "search": {
                "beam": search.width,
                "lm_weight": search.lm_weight,
                "word_score": search.word_score,
            },
            "sets": scores,
            "synthetic": self.preparation.corpus is None,
            "settings": self.scoring.settings | self.config.settings(),
        }
        summary = read_json(self.training.folder / "summary.json")
        write_json(folder / "results.json", {**rates, **summary, **details})

    def _publish(self) -> dict[str, Any]:
        names = (
            (self.training, ("model.npz", "metrics.jsonl", "steps.jsonl")),
            (self.decoding, SEARCH_FILES),
            (self.scoring, ("hypotheses.tsv", "results.json")),
        )
        files = [stage.folder / name for stage, some in names for name in some]
        publish(files, self.own_folder, self.output)
        return self.results()
