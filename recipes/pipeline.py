"""A run: prepare, features, train, decode and score, each done only if it has to be."""

from __future__ import annotations

import functools
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipes.config import Config, Runtime
from recipes.decode import TrainedModel, decode
from recipes.files import read_json, replacing, write_json, write_text
from recipes.frameworks import load_framework, require_framework
from recipes.inputs import Inputs
from recipes.prepare import Preparation, PreparedSet
from recipes.score import pooled, score
from recipes.stage import Stage
from recipes.train import Trainer

STAGES = ("prepare", "features", "train", "decode", "score")


@dataclass
class Run:
    """One config, trained in ``output``. Runs may share their ``preparation``."""

    config: Config
    preparation: Preparation
    output: Path
    runtime: Runtime
    leading: bool = True

    def __post_init__(self) -> None:
        settings = self.config.settings("model", "augment", "training")
        self.training = Stage(self.output, "train", settings, after=self.preparation.features)
        self.decoding = Stage(self.output, "decode", {}, after=self.training)
        self.scoring = Stage(self.output, "score", {}, after=self.decoding)

    def say(self, message: str) -> None:
        """Print, on the first rank."""
        if self.leading:
            print(message, flush=True)

    def execute(self, until: str = "score") -> dict[str, Any] | None:
        """Run the stages up to and including ``until``; returns the results if it is the last."""
        stages = STAGES[: STAGES.index(until) + 1]
        if "train" in stages:
            require_framework(self.config.training.framework)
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
        recogniser = model.recogniser(self.config.training.framework)
        hypotheses = {
            name: decode(recogniser, model.vocabulary, Inputs(each.store, model.frontend))
            for name, each in self._sets.items()
            if name != "train"
        }
        write_json(folder / "hypotheses.json", {"sets": hypotheses})

    def _score(self, folder: Path) -> None:
        scores, lines = {}, ["set\tid\treference\thypothesis"]
        for name, texts in read_json(self.decoding.folder / "hypotheses.json")["sets"].items():
            each = self._sets[name]
            scores[name] = score(each.texts, texts, each.groups)
            for row in zip(each.ids, each.texts, texts, strict=True):
                lines.append("\t".join(" ".join(cell.split()) for cell in (name, *row)))
        write_text(folder / "hypotheses.tsv", "\n".join(lines) + "\n")
        rates = {
            key: pooled(each for name, each in scores.items() if name.startswith(role))["wer"]
            for key, role in (("wer", "test"), ("dev_wer", "dev"))
        }
        summary = read_json(self.training.folder / "summary.json")
        details = {"synthetic": self.preparation.corpus is None, "settings": self.scoring.settings}
        write_json(folder / "results.json", {**rates, **summary, "sets": scores, **details})

    def _publish(self) -> dict[str, Any]:
        """Copy what people look for to the top of the output folder."""
        for stage, name in (
            (self.training, "model.npz"),
            (self.training, "metrics.jsonl"),
            (self.scoring, "hypotheses.tsv"),
            (self.scoring, "results.json"),
        ):
            with replacing(self.output / name) as file:
                file.write((stage.folder / name).read_bytes())
        return read_json(self.output / "results.json")
