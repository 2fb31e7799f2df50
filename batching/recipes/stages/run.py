"""A run: prepare, features, train, decode and score, each done only if it has to be."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...migrations.recipe_runs import released_training_settings, upgraded_results
from ..config import Config, Runtime
from ..data.sampling import spreads_by_default, without_spread
from ..decoding import beam
from ..decoding.score import case_hint
from ..files import file_digest, read_json
from ..models import load_framework, require_framework
from ..models.own import NetworkClass
from ..models.trained import TrainedModel, model_file
from .decode import SEARCH_FILES, TUNING_FILE, check_search, decode_sets, saved_search
from .extents import EXTENTS_FILE, write_extents
from .prepare import Preparation
from .publish import publish, refuse_foreign_files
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
PATH_SETTINGS = (*FILE_SETTINGS, "data.dev", "data.test", "data.audio_root", "model.network")
TRAINING_FILES = ("model.npz", "metrics.jsonl", "steps.jsonl")
RUN_FILES = (*TRAINING_FILES, *SEARCH_FILES, *SCORE_FILES, EXTENTS_FILE)
_TRAINING_VERSION = 2  # from which on a sampler spreads the lengths by default


@dataclass
class Run:
    """One config, trained in ``output``. Runs may share their ``preparation``.

    Attributes:
        is_compared: Whether the run must have today's batches, as other runs in a study do.
    """

    config: Config
    preparation: Preparation
    output: Path
    runtime: Runtime
    leading: bool = True
    is_compared: bool = False

    def __post_init__(self) -> None:
        settings = self._identity("model", "augment", "training") | {"version": _TRAINING_VERSION}
        features = self.preparation.training_features
        self.training = Stage(self.output, "train", settings, after=features)
        if not self.training.folder.exists() and (released := self._released_training(settings)):
            self._continue_released(released)
        settings = self.preparation.features.settings | self._identity("decoding")
        self.decoding = Stage(self.output, "decode", settings, after=self.training)
        self.scoring = Stage(self.output, "score", {}, after=self.decoding)

    def _released_training(self, settings: dict[str, Any]) -> Stage | None:
        """The stage in which an earlier release began to train with these settings."""
        preparation = self.preparation
        if preparation.released is None:
            return None
        stages = []
        for name in released_training_settings(settings):
            for features in preparation.features, preparation.training_features:
                stages.append(Stage(self.output, "train", name, after=features))
            others = preparation.released.trained_models(stages[-1].settings, self.output)
            stages += [Stage(self.output, "train", each) for each in others]
        return next((stage for stage in stages if stage.folder.exists()), None)

    def _continue_released(self, stage: Stage) -> None:
        """Take a released run with its own batches, unless it would pass for a spread run."""
        training = replace(self.config.training, min_steps=None)
        if spreads_by_default(training):
            training = replace(training, strategy=without_spread(training.strategy))
            was_finished = stage.done and "spread" not in read_json(stage.folder / "summary.json")
            if was_finished or self.is_compared:
                self.say(
                    f"train: {stage.folder} has an earlier release's run without spread, so this "
                    f"is a new run. --strategy {training.strategy} with this --output finds it"
                )
                return
            self.say(f"train: an earlier release began this run, so it stays {training.strategy}")
        self.config = replace(self.config, training=training)
        self.training = stage

    def _identity(self, *sections: str) -> dict[str, Any]:
        """A file counts by its content, so an edit redoes the stage and a move does not."""
        settings = self.config.identity(*sections)
        for key in settings.keys() & FILE_SETTINGS:
            settings[key] = file_digest(model_file(Path(settings[key])))
        if "model.network" in settings:
            settings["model.network"] = NetworkClass.parse(settings["model.network"]).identity()
        return settings

    @property
    def own_folder(self) -> Path:
        """Where this run's results stay when another run uses the same output folder."""
        digest = self.scoring.folder.name.partition("-")[2]
        return self.output / "runs" / f"{self.config.run_name}-{digest}"

    def results(self) -> dict[str, Any]:
        """The content of the finished run's ``results.json``."""
        return upgraded_results(read_results(self.scoring.folder))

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
        if "score" in stages and self.leading:
            refuse_foreign_files(self.output, self._published_names())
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
        corpora = self.preparation.corpora
        settings = self.scoring.settings | self.config.settings()
        details = {
            "greedy_wer": greedy["wer"],
            "greedy_dev_wer": greedy["dev_wer"],
            **read_json(self.training.folder / "summary.json"),
            "search": saved_search(self.decoding.folder).summary(),
            "audio": {"folder": ", ".join(path.resolve().name for path in corpora) or None},
            "synthetic": not corpora,
            "settings": _without_folders(settings),
        }
        write_scores(folder, sets, details, self.say)
        write_extents(folder, self.preparation)

    def _recognised(self, hypotheses: dict[str, list[str]]) -> dict[str, Recognised]:
        normalise = normaliser(self.scoring.settings)
        return {
            name: Recognised(each.ids, each.texts, hypotheses[name], each.groups).normalised(
                normalise
            )
            for name, each in self.preparation.load_scored().items()
        }

    def _published_names(self) -> list[str]:
        names = [*TRAINING_FILES, TUNING_FILE, *SCORE_FILES, EXTENTS_FILE]
        if self.config.decoding.width:
            names.append("search.json")
            if not self.config.decoding.lm:
                names.append("lm.arpa")
        return names

    def _publish(self) -> dict[str, Any]:
        names = (
            (self.training, TRAINING_FILES),
            (self.decoding, SEARCH_FILES),
            (self.scoring, (*SCORE_FILES, EXTENTS_FILE)),
        )
        files = [stage.folder / name for stage, some in names for name in some]
        inputs = filter(None, map(self.config.settings().get, FILE_SETTINGS))
        publish(files, self.own_folder, self.output, map(Path, inputs))
        return self.results()


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Results are sent to others, so they name a file by its base name."""
    paths = {key: Path(settings[key]).name for key in PATH_SETTINGS if settings.get(key)}
    if Path(settings.get("features.encoder") or "").is_absolute():
        paths["features.encoder"] = Path(settings["features.encoder"]).name
    return settings | paths
