"""The training set: which utterances it has, how they are batched, and how batches arrive."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import batching
from recipes.augment import spec_masks
from recipes.config import Config, Runtime
from recipes.frameworks import Batch, Recogniser, initial_weights, load_framework
from recipes.inputs import Frontend, Inputs, pad
from recipes.prepare import PreparedSet
from recipes.text import Vocabulary, frames_needed


class TrainingSet:
    """The utterances that CTC can align. The others are in ``too_short``, as (id, has, needs)."""

    def __init__(self, config: Config, prepared: PreparedSet) -> None:
        self.config, store = config, prepared.store
        mean, deviation = (each.astype("float32") for each in (store.mean, store.deviation))
        self.frontend = Frontend(mean, deviation, config.model.stack)
        self.vocabulary = Vocabulary.of(config.model.tokens, prepared.texts)
        self.ids, self.labels, self.too_short, rows = [], [], [], []
        for row, steps in enumerate(Inputs(store, self.frontend).steps.tolist()):
            labels = self.vocabulary.encode(prepared.texts[row])
            if steps < (needed := frames_needed(labels)):
                self.too_short.append((prepared.ids[row], steps, needed))
            else:
                rows.append(row)
                self.ids.append(prepared.ids[row])
                self.labels.append(labels)
        if not any(map(len, self.labels)):
            raise ValueError("every utterance is too short for its transcript: lower model.stack")
        self.inputs = Inputs(store, self.frontend, rows)
        self.seconds = self.inputs.steps * (config.features.hop * config.model.stack)

    def recogniser(self) -> Recogniser:
        """An untrained model for these inputs and labels."""
        model, training = self.config.model, self.config.training
        inputs, outputs = self.config.features.mels * model.stack, len(self.vocabulary)
        return load_framework(training.framework).Recogniser(
            initial_weights(model, inputs, outputs, training.seed), model.dropout, training.clip
        )

    def sampler(self, rank: int = 0, world_size: int = 1) -> batching.BatchSampler:
        """The config's strategy, over the seconds that the model computes on."""
        training = self.config.training
        return batching.create(
            training.strategy,
            self.seconds,
            batch_size=training.batch_size,
            budget=training.budget,
            seed=training.seed,
            rank=rank,
            world_size=world_size,
        )

    def loader(
        self, recogniser: Recogniser, sampler: batching.BatchSampler, runtime: Runtime
    ) -> Iterable[tuple[Any, Any]]:
        """Padded features and their lengths, batch by batch. Masks come later, and stay fresh."""
        dataset: Any = self.inputs
        if runtime.resident:
            from batching.torch import ResidentStore

            return ResidentStore(dataset, recogniser.device).loader(sampler)
        if runtime.cache:
            from batching.cache import CachedDataset

            key = self.inputs.key
            dataset = CachedDataset(dataset, runtime.cache, key=key, max_bytes=runtime.cache_bytes)
        return recogniser.loader(dataset, sampler, runtime.workers)

    def load(self, epoch: int, items: Sequence[int]) -> Batch:
        """A batch, read without a loader."""
        return self.batch(epoch, items, pad([self.inputs[item] for item in items])[0])

    def batch(self, epoch: int, items: Sequence[int], features: Any) -> Batch:
        """Padded features, joined by their labels and masks."""
        steps = self.inputs.steps[list(items)]
        labels, counts = pad([self.labels[item] for item in items])
        return Batch(features, steps, labels, counts, spec_masks(self.config, epoch, items, steps))
