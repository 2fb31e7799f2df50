"""The training set: its labels, the model that fits them, and how its batches arrive."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import batching

from ..config import Config, Runtime
from ..data.augment import spec_masks
from ..data.inputs import Frontend, Inputs, pad
from ..decoding.lexicon import read_lexicon
from ..models import Batch, Recogniser, load_framework
from ..models.own import NetworkClass, OwnNetwork, tried_stride
from ..models.trained import TrainedModel
from ..models.vocabulary import Vocabulary, frames_needed
from ..models.weights import initial_weights
from .prepare import PreparedSet

_EDGE_FRAMES = 16  # more than a user's convolutions lose at an utterance's ends


class TrainingSet:
    """The utterances that CTC can align. The others are in ``too_short``, as (id, has, needs)."""

    def __init__(self, config: Config, prepared: PreparedSet) -> None:
        self.config, model, store = config, config.model, prepared.store
        self.start = TrainedModel.load(Path(config.training.init)) if config.training.init else None
        lexicon = prepared.lexicon
        if model.lexicon:
            lexicon = read_lexicon(Path(model.lexicon), model.lexicon_encoding)
        if self.start:
            self.start.require_fit(config)
            self.frontend, known = self.start.frontend, self.start.vocabulary
            self.vocabulary = Vocabulary.of(model.tokens, prepared.texts, known.lexicon | lexicon)
            if known.kind == model.tokens:
                self.vocabulary = known.extended(self.vocabulary)
        else:
            mean, deviation = (each.astype("float32") for each in (store.mean, store.deviation))
            self.frontend = Frontend(mean, deviation, model.stack)
            self.vocabulary = Vocabulary.of(model.tokens, prepared.texts, lexicon)
        self._tried_frames: dict[int, int] = {}
        self.own = self._try_own_network(model.network) if model.network else None
        self.ids, self.labels, self.too_short, rows = [], [], [], []
        for row, steps in enumerate(Inputs(store, self.frontend).steps.tolist()):
            labels = self.vocabulary.encode(prepared.texts[row])
            needed = frames_needed(labels)
            if (frames := self._output_frames(steps, needed)) < needed:
                self.too_short.append((prepared.ids[row], frames, needed))
            else:
                rows.append(row)
                self.ids.append(prepared.ids[row])
                self.labels.append(labels)
        if not any(map(len, self.labels)):
            raise ValueError("every utterance is too short for its transcript: lower model.stack")
        self.inputs = Inputs(store, self.frontend, rows)
        self.seconds = self.inputs.steps * (config.features.frame_seconds * model.stack)

    def recogniser(self) -> Recogniser:
        """The model before training: random, or ``training.init`` with outputs for new tokens."""
        recogniser = self._new_recogniser()
        self._check_label_counts(recogniser.max_labels)
        return recogniser

    def _new_recogniser(self) -> Recogniser:
        model, training = self.config.model, self.config.training
        framework = load_framework(training.framework)
        shape = self._step_size, len(self.vocabulary)
        if model.network:
            network = framework.Own(NetworkClass.parse(model.network), *shape, training.seed)
        else:
            network = initial_weights(model, *shape, training.seed)
            for name, values in self.start.weights.items() if self.start else ():
                if not name.startswith("output.") or self._keeps_outputs:
                    network[name][: len(values)] = values
        mixed = {"precision": training.precision} if training.precision != "float32" else {}
        recogniser = framework.Recogniser(network, model.dropout, training.clip, **mixed)
        if model.network and self.start:
            self.start.load_into(recogniser)
        return recogniser

    @property
    def _step_size(self) -> int:
        return len(self.frontend.mean) * self.config.model.stack

    def _try_own_network(self, text: str) -> OwnNetwork:
        self._trial, network = self._new_recogniser(), NetworkClass.parse(text)
        stride = tried_stride(self._trial, network, self._step_size)
        return OwnNetwork(str(network), self.config.training.framework, stride)

    def _output_frames(self, steps: int, needed: int) -> int:
        """The frames that the network gives for so many steps; exactly, if near ``needed``."""
        if not self.own:
            return steps
        if (estimate := int(steps / self.own.stride)) > needed + _EDGE_FRAMES:
            return estimate
        if steps not in self._tried_frames:
            silence = np.zeros((1, steps, self._step_size), np.float32)
            self._tried_frames[steps] = int(self._trial.outputs(silence, np.array([steps]))[1][0])
        return self._tried_frames[steps]

    def _check_label_counts(self, limit: int | None) -> None:
        counts = dict(zip(self.ids, map(len, self.labels), strict=True))
        if over := [key for key, count in counts.items() if limit and count > limit]:
            raise ValueError(
                f"{len(over):,} utterances have more than the {limit} labels that the CTC loss of "
                f"{self.config.training.framework} takes on this device, first {over[0]} with "
                f"{counts[over[0]]}: split or remove them, or give --framework torch"
            )

    @property
    def _keeps_outputs(self) -> bool:
        return self.start is not None and self.start.vocabulary.kind == self.vocabulary.kind

    def loaders(
        self, recogniser: Recogniser, samplers: Sequence[batching.BatchSampler], runtime: Runtime
    ) -> list[Any]:
        """For each sampler, a loader of padded features. Masks come later, and so stay fresh."""
        dataset: Any = self.inputs
        if runtime.resident:
            from batching.torch import ResidentStore

            return list(map(ResidentStore(dataset, recogniser.device).loader, samplers))
        if runtime.cache:
            from batching.cache import CachedDataset

            key = self.inputs.key
            dataset = CachedDataset(dataset, runtime.cache, key=key, max_bytes=runtime.cache_bytes)
        return [recogniser.loader(dataset, sampler, runtime.workers) for sampler in samplers]

    def load(self, epoch: int, items: Sequence[int]) -> Batch:
        """A batch, read without a loader."""
        return self.batch(epoch, items, pad([self.inputs[item] for item in items])[0])

    def batch(self, epoch: int, items: Sequence[int], features: Any) -> Batch:
        """Padded features, joined by their labels and masks."""
        steps = self.inputs.steps[list(items)]
        labels, counts = pad([self.labels[item] for item in items])
        masks = spec_masks(self.config, epoch, items, steps, len(self.frontend.mean))
        return Batch(features, steps, labels, counts, masks)
