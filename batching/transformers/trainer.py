"""The ``Trainer`` subclass: its arguments, and the places where it steps in."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import transformers
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, IterableDataset
from transformers.trainer_utils import get_last_checkpoint

from ..accelerate.devices import data_parallel_ranks, on_device
from ..accelerate.private import forget_preparation
from ..core import internal
from ..core.checks import check_int, warn_user
from ..core.sampler import BatchSampler
from ..loading.versions import require, version_of
from ..meter.shapes import Measure
from ..torch.distributed import gather
from ..torch.stream import BatchedStream
from . import private
from .eval_batches import Step, batches_of, deal, default_batches, in_order
from .evaluation import Evaluation, RowsAreNotItems
from .loader import TrainLoader
from .packing import check_packing, collator_for
from .progress import Progress
from .steps import StepRunner
from .stream import StreamProgress
from .trl import check_trl_class, check_trl_options, metrics_of
from .whisper import measure_for
from .wrapping import replaced

SamplerSource = BatchSampler | Callable[[Any], BatchSampler | None] | None
_LOADER_OPTIONS = (
    "collate_fn",
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
    "worker_init_fn",
    "in_order",
)


class Trainer(transformers.Trainer):
    """A ``transformers.Trainer`` that trains, evaluates and predicts on batches from samplers.

    The position is saved in its checkpoints, and the meter's figures are logged each epoch. To
    combine it with another subclass, put it first: ``class Mine(Trainer, trl.SFTTrainer)``.

    Args:
        batch_sampler: Built without ``rank`` and ``world_size``, on the lengths of
            ``train_dataset``; or a function that builds it from that dataset, as the trainer has
            prepared it. It replaces ``per_device_train_batch_size``. Leave it out if
            ``train_dataset`` is a `BatchedStream`.
        eval_batch_sampler: A function from any dataset to evaluate or predict on to its sampler,
            or to ``None`` for the trainer's own batches; or the sampler of ``eval_dataset``. By
            default the items are sorted, and batched under the limits of ``batch_sampler``; a
            model whose outputs change with padding gets one item at a time.
        loss_mean_over: ``"items"`` or ``"labels"``: what the model's loss is a mean over, so that
            batches of different sizes can be weighted. ``"auto"`` finds out from the first
            batches, or raises. With ``None`` the training loss is left as it is.
        skip_bad: Leave out up to this many training items an epoch whose loading raises. The log
            counts them as ``batching/skipped``.
        measure: For a collate function whose tensors the meter cannot count: a function from a
            batch to its padded size, in the unit of the lengths.
    """

    model_wrapped: Any  # set by the base class: the model within DDP, DeepSpeed or the like

    def __init__(
        self,
        *args: Any,
        batch_sampler: SamplerSource = None,
        eval_batch_sampler: SamplerSource = None,
        loss_mean_over: str | None = "auto",
        skip_bad: int = 0,
        measure: Measure | None = None,
        **options: Any,
    ) -> None:
        require("transformers", "accelerate", "torch")
        streams = any(
            isinstance(each, BatchedStream) for each in (*args, options.get("train_dataset"))
        )
        if batch_sampler is None and eval_batch_sampler is None and not streams:
            raise TypeError("give batch_sampler, eval_batch_sampler or a stream as train_dataset")
        for name, given in ("batch", batch_sampler), ("eval_batch", eval_batch_sampler):
            if not (given is None or callable(given) or isinstance(given, BatchSampler)):
                raise TypeError(
                    f"{name}_sampler must be one of batching's samplers, or a function from a "
                    f"dataset to one, got {type(given).__name__}"
                )
        if loss_mean_over not in ("auto", "items", "labels", None):
            raise ValueError(
                f"loss_mean_over must be 'auto', 'items', 'labels' or None, got {loss_mean_over!r}"
            )
        self.skip_bad = check_int("skip_bad", skip_bad, 0)
        if skip_bad and batch_sampler is None and not streams:
            raise TypeError("skip_bad is for training on a batch_sampler or a stream: give one")
        check_trl_class(self)
        super().__init__(*args, **options)
        self.batch_sampler = _sampler_for(batch_sampler, self.train_dataset)
        self.eval_batch_sampler, self.loss_mean_over = eval_batch_sampler, loss_mean_over
        self._measure = measure
        self._progress: Any = None  # during train()
        self._eval_batches: dict[int, tuple[Any, Any]] = {}  # by id: an eval_dataset, its batches
        self._true_counts: dict[str, Callable[[], float]] = {}  # by name of a rate to be reported
        self._own_metrics = metrics_of(self)
        self._check_arguments()
        check_trl_options(self)
        if self.batch_sampler is not None or self._streams:
            check_packing(self)
            self._choose_seed()

    @property
    def _streams(self) -> bool:
        return isinstance(self.train_dataset, BatchedStream)

    def _check_arguments(self) -> None:
        args = self.args
        if self._streams and self.batch_sampler is not None:
            raise TypeError("a stream makes its own batches, so leave out batch_sampler")
        data_parallel_ranks(self.accelerator)  # refuses what Accelerate cannot do with our batches
        if args.n_gpu > 1:
            raise ValueError(
                f"DataParallel would spread each batch, and so one budget, over {args.n_gpu} GPUs: "
                "start a process for each with torchrun, or choose one with CUDA_VISIBLE_DEVICES"
            )
        if self.eval_batch_sampler is not None and args.eval_use_gather_object:
            raise ValueError("eval_batch_sampler orders tensors: turn eval_use_gather_object off")
        if self.batch_sampler is None and not self._streams:
            return
        if args.auto_find_batch_size:
            raise ValueError(
                "auto_find_batch_size cannot shrink a sampler's batches: turn it off and lower "
                "the sampler's budget"
            )
        for name, default in ("train_sampling_strategy", "random"), ("group_by_length", False):
            if (value := getattr(args, name, default)) != default:
                raise ValueError(f"batch_sampler replaces {name}={value!r}: leave that out")
        if version_of("torch") < (2, 6) and args.save_strategy != "no":
            warn_user(
                "Transformers refuses to resume from its checkpoints with PyTorch before 2.6: "
                "upgrade PyTorch before you need one"
            )

    def _choose_seed(self, saved: int | None = None) -> None:
        """Choose the seed for a sampler or stream without its own. The first rank decides."""
        seeds = saved, self.args.data_seed, self.args.seed
        self._seed = gather(next(seed for seed in seeds if seed is not None))[0]
        if self.batch_sampler is not None:
            internal.offer_seed(self.batch_sampler, self._seed)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **options: Any) -> Any:
        """Train. A checkpoint may come from other ranks, accumulation or limits."""
        self._undo_preparation_for_evaluation()
        run = partial(super().train, resume_from_checkpoint, *args, **options)
        if self.batch_sampler is None and not self._streams:
            return run()
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        progress = (StreamProgress if self._streams else Progress)(self, checkpoint)
        if self.batch_sampler is not None:
            self.batch_sampler.seek(0, 0)  # within an epoch, a sampler would keep its seed
        self._choose_seed(progress.seed)
        steps = StepRunner(self, self._own_metrics)
        hooks = {"get_batch_samples": steps.get_batch_samples, "training_step": steps.training_step}
        self._true_counts["train_samples_per_second"] = lambda: self._over_ranks(steps.items)
        private.add_first_callback(self, progress)  # other callbacks read the corrected counters
        try:
            with replaced(self, _progress=progress, **hooks):
                return run()
        finally:
            progress.finish()
            self.remove_callback(progress)

    def _undo_preparation_for_evaluation(self) -> None:
        """After ``evaluate``, the model would get no DDP, and each process would train its own."""
        if not self.accelerator.distributed_type.startswith("MULTI_"):  # the types with plain DDP
            return
        if any(isinstance(each, DistributedDataParallel) for each in self.model_wrapped.modules()):
            return
        if forget_preparation(self.model):
            self.model_wrapped = self.model

    def get_train_dataloader(self) -> Any:
        """The trainer's own loader, with its column removal and seeding, on our batches."""
        usual = super().get_train_dataloader()
        if self.batch_sampler is None and not self._streams:
            return usual
        dataset = self.train_dataset if self._streams else usual.dataset
        options = _options_of(usual)
        options["collate_fn"], was_tried = collator_for(self, dataset, usual.collate_fn)
        measure = self._measure or measure_for(self.model, self.batch_sampler)
        loader = TrainLoader(self, dataset, self._seed, measure=measure, **options)
        loader.packing_was_tried = was_tried
        return loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Our loader as it is, since its sampler already stands after those batches."""
        if isinstance(dataloader, TrainLoader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> Any:
        """The trainer's figures for the run, with the epochs and steps that are really left."""
        values = super().set_initial_training_values(args, dataloader, *more)
        if self._progress is None:
            return values
        if not isinstance(dataloader, TrainLoader):
            raise TypeError(
                "get_train_dataloader must return the loader of batching's Trainer as it is, or "
                f"the position cannot be kept; got {type(dataloader).__name__}"
            )
        passes, max_steps = self._progress.start(dataloader)
        return passes, *values[1:-1], max_steps

    # These two return the trainer's usual loaders, because users' own loops over them expect the
    # dataset's order. They only note the dataset, which still has its column of lengths here.
    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The trainer's own loader; `evaluation_loop` replaces its batches."""
        loader = super().get_eval_dataloader(eval_dataset)
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        source = self.eval_dataset if eval_dataset is None else eval_dataset
        vars(loader).setdefault("_batching_source", source)
        return loader

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """The trainer's own loader; `evaluation_loop` replaces its batches."""
        loader = super().get_test_dataloader(test_dataset)
        loader._batching_source = test_dataset
        return loader

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """The trainer's own loop on batches by length, with results in the dataset's order."""
        loop = super().evaluation_loop
        rest = description, prediction_loss_only, ignore_keys, metric_key_prefix
        if "_batching" not in vars(dataloader):  # kept on the loader, with its workers
            step = partial(self._step_on_items, dataloader, prediction_loss_only)
            self._rebatch(dataloader, self._batches_for(dataloader, step))
        rounds, ours = dataloader._batching
        if not rounds:
            return loop(dataloader, *rest)
        rank, _ = data_parallel_ranks(self.accelerator)
        evaluation = Evaluation(self, rounds, rank, self._own_metrics)
        try:
            output = evaluation.run(partial(loop, ours, *rest))
        except RowsAreNotItems:
            self._own_metrics.discard()
            batch_size = self.args.per_device_eval_batch_size
            self._rebatch(dataloader, in_order(len(dataloader.dataset), batch_size))
            return Trainer.evaluation_loop(self, dataloader, *rest)
        if (loss := evaluation.loss()) is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        self._true_counts[f"{metric_key_prefix}_steps_per_second"] = rounds.__len__
        return output

    def predict(self, *args: Any, **options: Any) -> Any:
        """The trainer's predictions, in the dataset's order."""
        output = super().predict(*args, **options)
        self._correct_rates(getattr(output, "metrics", None) or {})
        return output

    def log(self, logs: dict[str, float], *args: Any, **options: Any) -> None:
        """Log, after correcting the rates that the trainer derives from its own batch size."""
        self._correct_rates(logs)
        self._own_metrics.settle()
        super().log(logs, *args, **options)

    def _correct_rates(self, metrics: dict[str, float]) -> None:
        for name in self._true_counts.keys() & metrics.keys():
            seconds = metrics[f"{name.rsplit('_', 3)[0]}_runtime"]
            metrics[name] = round(self._true_counts.pop(name)() / max(seconds, 1e-4), 3)

    def _over_ranks(self, count: int) -> float:
        counts = gather(count)
        return sum(counts) * data_parallel_ranks(self.accelerator)[1] / len(counts)

    def _rebatch(self, usual: Any, batches: list[list[int]] | None) -> None:
        """Attach a loader of ``batches`` to the trainer's own, and keep them for the next time."""
        dataset = getattr(usual, "_batching_source", None)
        if self._is_eval_dataset(dataset):
            self._eval_batches[id(dataset)] = dataset, batches
        usual._batching = None, None
        if batches:
            rank, ranks = data_parallel_ranks(self.accelerator)
            rounds = deal(batches, ranks)
            # A rank without a batch repeats an item, as sharded models need every rank to run.
            own = [each[rank] or each[0][:1] for each in rounds]
            loader = DataLoader(usual.dataset, batch_sampler=own, **_options_of(usual))
            usual._batching = rounds, on_device(self.accelerator, loader)

    def _batches_for(self, usual: Any, step: Step) -> list[list[int]] | None:
        """All ranks' batches for an evaluation; ``None`` to keep the trainer's own."""
        dataset: Any = getattr(usual, "_batching_source", None)
        if not hasattr(dataset, "__len__") or isinstance(dataset, IterableDataset):
            return None
        if id(dataset) in self._eval_batches:
            return self._eval_batches[id(dataset)][1]
        given = self.eval_batch_sampler
        batches = None
        fits = self._is_eval_dataset(dataset) or self.batch_sampler is None
        if callable(given) or (given is not None and fits):
            sampler = _sampler_for(given, dataset)
            batches = None if sampler is None else batches_of(sampler, len(dataset))
        elif self.batch_sampler and len(dataset) and not self.args.eval_use_gather_object:
            batches = default_batches(self, dataset, step)
        # All ranks go by the first, in case reading an item involves chance.
        return gather(batches)[0]

    def _is_eval_dataset(self, dataset: Any) -> bool:
        own = self.eval_dataset
        return any(dataset is each for each in (own.values() if isinstance(own, dict) else [own]))

    def _step_on_items(self, usual: Any, loss_only: Any, model: Any, indices: list[int]) -> None:
        """Run ``prediction_step`` for a trial, which no metric is to count."""
        batch = usual.collate_fn([copy.deepcopy(usual.dataset[index]) for index in indices])
        model.eval()
        with self._own_metrics.withheld():
            self.prediction_step(model, batch, bool(loss_only))


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """A ``transformers.Seq2SeqTrainer`` that takes the samplers, as `Trainer` does."""


def _sampler_for(source: SamplerSource, dataset: Any) -> BatchSampler | None:
    sampler = source(dataset) if callable(source) else source
    if not (sampler is None or isinstance(sampler, BatchSampler)):
        raise TypeError(f"{source!r} must return one of batching's samplers, got {sampler!r}")
    return sampler


def _options_of(loader: Any) -> dict[str, Any]:
    return {name: getattr(loader, name) for name in _LOADER_OPTIONS if hasattr(loader, name)}
