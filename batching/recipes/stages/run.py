"""A run: prepare, features, train, decode and score, each done only if it has to be."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..config import Config, Runtime
from ..decoding import beam
from ..decoding.score import case_hint
from ..files import file_digest, read_json
from ..models import load_framework, require_framework
from ..models.trained import TrainedModel, model_file
from .decode import SEARCH_FILES, check_search, decode_sets, saved_search
from .prepare import Preparation
from .publish import publish
from .score import (
    SCORE_FILES,
    Recognised,
    normaliser,
    read_results,
    word_error_rates,
    write_scores,
)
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
        self.training = self._training_stage()
        settings = self.preparation.features.settings | self._identity("decoding")
        self.decoding = Stage(self.output, "decode", settings, after=self.training)
        self.scoring = Stage(self.output, "score", {}, after=self.decoding)

    def _training_stage(self) -> Stage:
        """Named after the training data alone, unless an earlier release has trained the model.

        Those named it after the test sets too.
        """
        preparation = self.preparation
        settings = self._identity("model", "augment", "training")
        own = Stage(self.output, "train", settings, after=preparation.training_features)
        released = Stage(self.output, "train", settings, after=preparation.features)
        for stage in (released, own):
            if stage.folder.exists():
                return stage

        # Look for one that was tested on something else.
        for marker in sorted(self.output.glob("train-*/done.json")):
            earlier = read_json(marker)["settings"]
            if _without_corpus(earlier) != _without_corpus(own.settings):
                continue
            if preparation.trains_as(earlier):
                return Stage(self.output, "train", earlier)
        return own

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
        results = read_results(self.scoring.folder)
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
            for_training = until == "features" or not self.training.done
            self.preparation.compute_features(self.runtime.jobs, self.say, for_training)
        if "decode" in stages and self.leading and not self.training.done:
            check_search(self.config, self.preparation, self.say)
        if "train" in stages:
            self._train()
        if "decode" in stages and self.leading:
            self.decoding.run(self._decode, self.say)
        if "score" in stages and self.leading:
            self.scoring.run(self._score, self.say)
            return self._publish()
        return None

    def _train(self) -> None:
        if self.training.done:
            self.say("train: already done")
            return
        with closing(load_framework(self.config.training.framework).Ranks()) as ranks:

            def work(folder: Path) -> None:
                sets = self.preparation.load()
                Trainer(self.config, self.runtime, sets, folder, ranks, self.say).run()

            if self.leading:
                self.training.run(work, self.say, wait=False)
            else:
                work(self.training.folder)

    def _decode(self, folder: Path) -> None:
        model = TrainedModel.load(self.training.folder / "model.npz")
        decode_sets(model, self.config, self.preparation, folder, self.say)

    def _score(self, folder: Path) -> None:
        hypotheses = read_json(self.decoding.folder / "hypotheses.json")
        sets = self._recognised(hypotheses["sets"])
        greedy = word_error_rates(self._recognised(hypotheses.get("greedy", hypotheses["sets"])))
        for name, each in sets.items():
            if hint := case_hint(each.references, each.hypotheses):
                self.say(f"score: in {name}, {hint}")
        search, corpus = saved_search(self.decoding.folder), self.preparation.corpus
        details = {
            "greedy_wer": greedy["wer"],
            "greedy_dev_wer": greedy["dev_wer"],
            **read_json(self.training.folder / "summary.json"),
            "search": search.summary(),
            "audio": {"folder": corpus and str(corpus.resolve())},
            "synthetic": corpus is None,
            "settings": self.scoring.settings | self.config.settings(),
        }
        write_scores(folder, sets, details)

    def _recognised(self, hypotheses: dict[str, list[str]]) -> dict[str, Recognised]:
        normalise = normaliser(self.scoring.settings)
        return {
            name: Recognised(each.ids, each.texts, hypotheses[name], each.groups).normalised(
                normalise
            )
            for name, each in self.preparation.load_scored().items()
        }

    def _publish(self) -> dict[str, Any]:
        names = (
            (self.training, ("model.npz", "metrics.jsonl", "steps.jsonl")),
            (self.decoding, SEARCH_FILES),
            (self.scoring, SCORE_FILES),
        )
        files = [stage.folder / name for stage, some in names for name in some]
        publish(files, self.own_folder, self.output)
        return self.results()


def _without_corpus(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if not key.startswith(("corpus", "data"))}
