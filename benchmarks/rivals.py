"""The real samplers of other libraries, each as a function from an epoch to index lists.

They import their library on first use. `benchmarks/requirements.txt` says how to install them.
"""

from __future__ import annotations

import importlib.util
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Batches = Iterable[list[int]]
Epochs = Callable[[int], Batches]


class Cuts:
    """Lhotse's view of some lengths: a lazy manifest whose ids are the indices."""

    def __init__(self, lengths: Sequence[float], order: Iterable[int]) -> None:
        self.lengths, self.order = lengths, order

    def __iter__(self) -> Iterator[Any]:
        from lhotse import MonoCut

        return (MonoCut(str(index), 0, self.lengths[index], 0) for index in self.order)


def lhotse_sampler(
    cuts: Cuts, buckets: int, batch_size: int | None, budget: float | None, **options: Any
) -> Any:
    from lhotse.dataset import DynamicBucketingSampler

    warnings.filterwarnings("ignore", module="lhotse")  # advice on buffers and overfull batches
    return DynamicBucketingSampler(
        cuts, max_cuts=batch_size, max_duration=budget, num_buckets=buckets, shuffle=True, **options
    )


def indices_of(cuts: Iterable[Any]) -> list[int]:
    return [int(cut.id) for cut in cuts]


def _shuffled_cuts(lengths: list[float], epoch: int) -> Cuts:
    # Lhotse mixes only within its buffer, so it is at its best on a manifest shuffled anew.
    return Cuts(lengths, np.random.RandomState(epoch).permutation(len(lengths)).tolist())


def lhotse(
    lengths: list[float], buckets: int, batch_size: int | None = None, budget: float | None = None
) -> Epochs:
    cuts = _shuffled_cuts(lengths, 0)
    sampler = lhotse_sampler(cuts, buckets, batch_size, budget)

    def batches(epoch: int) -> Batches:
        cuts.order = _shuffled_cuts(lengths, epoch).order
        sampler.set_epoch(epoch)
        return map(indices_of, sampler)

    return batches


def speechbrain(
    lengths: list[float], buckets: int, batch_size: int | None = None, budget: float | None = None
) -> Epochs:
    if "torchaudio" not in sys.modules and not importlib.util.find_spec("torchaudio"):
        # SpeechBrain imports it, but its sampler never calls it.
        placeholder = sys.modules["torchaudio"] = types.ModuleType("torchaudio")
        placeholder.__version__ = "2.9.0"
        try:
            import speechbrain.dataio.sampler  # noqa: F401
        finally:
            del sys.modules["torchaudio"]
    from speechbrain.dataio.sampler import DynamicBatchSampler

    sampler = DynamicBatchSampler(
        lengths,
        max_batch_length=budget or batch_size * max(lengths),  # it always needs a budget
        max_batch_ex=batch_size,
        num_buckets=buckets,
        lengths_list=lengths,
    )

    def batches(epoch: int) -> Batches:
        if epoch:
            sampler.set_epoch(epoch)
        # An exhausted iterator plans another epoch, which should not count as this one's time.
        return (batch for _, batch in zip(range(len(sampler)), sampler, strict=False))

    return batches


def returnn_order(lengths: list[float], ordering: str, epoch: int) -> list[int]:
    from returnn.datasets.basic import Dataset

    dataset = Dataset(seq_ordering=ordering, random_seed_offset=0)
    return dataset.get_seq_order_for_epoch(epoch + 1, len(lengths), lengths.__getitem__).tolist()


def returnn_batches(
    lengths: list[float], order: list[int], batch_size: int | None, budget: float | None
) -> Batches:
    if budget is None:
        return _slices(order, batch_size)  # what its batcher gives, at a fraction of the time
    from returnn.torch.data.pipeline import BatchingIterDataPipe

    items = ({"data": types.SimpleNamespace(shape=(lengths[i],), index=i)} for i in order)
    pipe = BatchingIterDataPipe(items, batch_size=budget, max_seqs=batch_size)
    return ([item["data"].index for item in batch] for batch in pipe)


def returnn(
    lengths: list[float], bin_size: int, batch_size: int | None = None, budget: float | None = None
) -> Epochs:
    def batches(epoch: int) -> Batches:
        order = returnn_order(lengths, f"laplace:.{bin_size}", epoch)
        return returnn_batches(lengths, order, batch_size, budget)

    return batches


def transformers(lengths: list[float], mega_batch_mult: int, batch_size: int) -> Epochs:
    """The function behind ``LengthGroupedSampler``, which itself fixes the setting at 50."""
    import torch
    from transformers.trainer_pt_utils import get_length_grouped_indices

    def batches(epoch: int) -> Batches:
        generator = torch.Generator().manual_seed(epoch)
        order = get_length_grouped_indices(lengths, batch_size, mega_batch_mult, generator)
        return _slices(order, batch_size)

    return batches


def _slices(order: list[int], size: int) -> Batches:
    return (order[start : start + size] for start in range(0, len(order), size))


def lhotse_steps(
    lengths: list[float],
    world_size: int,
    epoch: int,
    batch_size: int | None = None,
    budget: float | None = None,
) -> list[list[int]]:
    """All ranks' batches, step by step and rank by rank, without the last, partial step."""
    cuts = _shuffled_cuts(lengths, epoch)
    sampler = lhotse_sampler(cuts, 30, batch_size, budget, world_size=world_size, rank=1)
    sampler.set_epoch(epoch)
    # Each rank makes the batches of all and keeps its own, so listening to one gives them all.
    made, make = [], sampler._next_batch

    def listen() -> Any:
        made.append(indices_of(batch := make()))
        return batch

    sampler._next_batch = listen
    kept = [[cut.id for cut in batch] for batch in sampler]
    del made[len(made) - len(made) % world_size :]
    _check_share([list(map(int, ids)) for ids in kept[: len(made) // world_size]], made, world_size)
    return made


def transformers_steps(
    lengths: list[float], world_size: int, epoch: int, batch_size: int
) -> list[list[int]]:
    """The same for ``BatchRebalanceSampler``, whose batches hold ``batch_size`` on average."""
    from transformers.trainer_pt_utils import BatchRebalanceSampler

    sampler = BatchRebalanceSampler(lengths, batch_size * world_size, world_size, 1, rank=1)
    sampler.set_epoch(epoch)
    made, assign = [], sampler._assign

    def listen(*step: Any) -> Any:
        shares = assign(*step)
        made.extend(batch for (batch,) in shares)
        return shares

    sampler._assign = listen
    _check_share(list(sampler), made, world_size)
    return made


def _check_share(kept: list[list[int]], made: list[list[int]], world_size: int) -> None:
    if not kept or kept != made[1::world_size]:
        raise RuntimeError("this version of the peer deals batches to ranks in another way")


@dataclass(frozen=True)
class Peer:
    """A sampler with one setting, which lowers the padding as it grows."""

    name: str
    build: Callable[..., Epochs]
    setting: str
    first: int
    last: int
    step: float  # the factor between neighbours in a sweep; slow peers take larger ones
    usual: int  # what the library or its recipes use
    has_budget: bool = True


PEERS = (
    Peer("RETURNN", returnn, "bin size", 32, 1 << 20, 1.4, 1000),
    Peer("Transformers", transformers, "mega_batch_mult", 1, 1 << 12, 1.4, 50, has_budget=False),
    Peer("SpeechBrain", speechbrain, "num_buckets", 8, 1 << 16, 2, 200),
    Peer("Lhotse", lhotse, "num_buckets", 2, 512, 2, 30),
)
