"""A ``Brain`` that loads our samplers' batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import speechbrain
import torch
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.dataio.dataset import DynamicItemDataset

from .. import torch as plain
from ..core import internal
from ..core.sampler import BatchSampler
from ..loading.base import BaseLoader
from ..strategies.packed.rows import PackedRows
from .hooks import EvaluationHooks, TrainingHooks


class _Loader(plain.Loader):
    """A loader that ``make_dataloader`` has built."""


class Brain(speechbrain.Brain):
    """SpeechBrain's ``Brain``, for which a loader's ``batch_sampler`` may be one of ours.

    Give it in ``train_loader_kwargs``, ``valid_loader_kwargs`` or ``test_loader_kwargs``, with any
    options of `batching.torch.Loader`. It may also be a function from lengths to a sampler, as
    ``!name:`` makes in a HyperPyYAML file. The lengths are then the manifest's ``duration``, or
    the column that the option ``length_key`` names. Other loaders are built as ever.

    Training follows the processes, the epoch counter, ``grad_accumulation_factor`` and the
    checkpointer. The loss of ``compute_objectives`` is weighted so that every item counts alike;
    the option ``loss_reduction`` is as in `batching.lightning.Loader`. In evaluation every process
    takes all items, and the stage's loss is the mean over them.
    """

    @cached_property
    def loaders(self) -> dict[Any, plain.Loader]:
        """For each ``Stage``, the latest loader on one of our samplers."""
        return {}

    @cached_property
    def _evaluation(self) -> EvaluationHooks:
        return EvaluationHooks()

    def make_dataloader(
        self, dataset: Any, stage: Any, ckpt_prefix: str | None = "dataloader-", **options: Any
    ) -> Any:
        """The loader for a stage. ``fit`` and ``evaluate`` call this, and take its result too."""
        if isinstance(dataset, _Loader):
            return dataset
        _check_for_misplaced(dataset, options)
        given = options.get("batch_sampler")
        if not (isinstance(given, BatchSampler) or callable(given)):
            return super().make_dataloader(dataset, stage, ckpt_prefix, **options)

        sampler = _take_sampler(dataset, options)
        loss_reduction = options.pop("loss_reduction", None)
        options = _loader_options(dataset, sampler, options)
        if stage != speechbrain.Stage.TRAIN:
            self.loaders[stage] = _Loader(dataset, sampler, hooks=self._evaluation, **options)
            return self.loaders[stage]

        hooks = self._training_hooks = TrainingHooks(self, loss_reduction)
        hooks.loader = self.loaders[stage] = _Loader(dataset, sampler, hooks=hooks, **options)
        self.compute_objectives = self._weighted_objectives
        self.train_sampler = hooks  # what SpeechBrain tells the epoch
        if self.checkpointer is not None and ckpt_prefix is not None:
            # Not under the name of SpeechBrain's own loader, whose file holds something else.
            self.checkpointer.add_recoverable(f"{ckpt_prefix}position", hooks, optional_load=True)
        return hooks.loader

    def _weighted_objectives(self, *arguments: Any, **options: Any) -> Any:
        subclass: Any = type(self)
        loss = subclass.compute_objectives(self, *arguments, **options)
        self._training_hooks.weight_gradient(loss)
        return loss

    def update_average(self, loss: Any, avg_loss: float) -> float:
        """The running mean loss. In evaluation, a batch counts by its number of items."""
        share = self._evaluation.latest_share
        if share is None or not torch.isfinite(loss):
            return super().update_average(loss, avg_loss)
        return avg_loss + share * (float(loss) - avg_loss)


def _check_for_misplaced(dataset: Any, options: dict[str, Any]) -> None:
    """Refuse what SpeechBrain's own loader would take for a dataset or a sampler of items."""
    advice = 'pass the dataset, and {"batch_sampler": sampler} as the loader\'s options'
    if isinstance(dataset, BaseLoader | plain.BatchedStream):
        raise TypeError(f"a Brain cannot follow a {type(dataset).__name__}: {advice}")
    if isinstance(options.get("sampler"), BatchSampler):
        raise TypeError(f"this sampler gives batches, not items: {advice}")


def _take_sampler(dataset: Any, options: dict[str, Any]) -> BatchSampler:
    """The sampler that the options give or describe. Its entries are removed from ``options``."""
    given: BatchSampler | Callable[..., BatchSampler] = options.pop("batch_sampler")
    if not isinstance(given, BatchSampler):
        return given(_lengths_of(dataset, options.pop("length_key", "duration")))
    if "length_key" in options:
        raise TypeError("the sampler has its lengths already, so leave out length_key")
    return given


def _lengths_of(dataset: Any, key: str) -> list[float]:
    """A column of the manifest, in the dataset's order. No audio is read."""
    if not isinstance(dataset, DynamicItemDataset):
        raise TypeError(
            f"only a DynamicItemDataset tells its lengths, and this is a {type(dataset).__name__}: "
            "build the sampler yourself"
        )
    lengths = []
    for name in dataset.data_ids:
        entry = dataset.data[name]
        if key not in entry:
            raise ValueError(
                f"item {name!r} has no {key!r}, only {list(entry)}: name the column of lengths "
                "with length_key"
            )
        try:
            lengths.append(float(entry[key]))  # a CSV file's columns are text
        except (TypeError, ValueError):
            raise ValueError(f"the {key!r} of item {name!r} is no number: {entry[key]!r}") from None
    return lengths


def _loader_options(dataset: Any, sampler: BatchSampler, options: dict[str, Any]) -> dict[str, Any]:
    """SpeechBrain's options and defaults, as our loader takes them."""
    if options.pop("looped_nominal_epoch", None) is not None:
        raise TypeError(
            "looped_nominal_epoch would lose track of the position: for shorter epochs, give the "
            "sampler using=[batching.SubEpochs(...)]"
        )
    if isinstance(internal.cost(sampler), PackedRows) and "collate_fn" not in options:
        raise TypeError(
            "SpeechBrain pads every item, so packed rows would exceed the budget: give a "
            "collate_fn that packs, or use another sampler"
        )
    if not options.get("shuffle"):  # recipes switch it off when they sort
        options.pop("shuffle", None)
    collate = PaddedBatch if isinstance(dataset, DynamicItemDataset) else None
    return {"collate_fn": collate, **options}
