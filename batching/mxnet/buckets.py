"""A data iterator for MXNet's symbolic ``BucketingModule``."""

from __future__ import annotations

import copy
import math
import numbers
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import mxnet as mx
import numpy as np

from ..core import internal
from ..core.arrays import columns
from ..core.checks import check_int
from ..core.cost import Cost
from ..core.errors import Refusal
from ..core.sampler import BatchSampler
from ..loading.fetch import Entry, LoadResult
from ..loading.fitting import emptied
from ..loading.hooks import TrainerHooks
from ..loading.pickles import remember_call
from ..loading.planned import PlannedBatches, SamplerLoader
from ..strategies.bucket import BucketBatchSampler
from ..strategies.bucket.shapes import FixedShapes, FixedWidths
from .collate import pad_collate

_LENGTH = "_length"
_DEFAULT_KEYS = 8


class _Batch(mx.io.DataBatch):
    """Notes when its data is read: ``fit`` draws a batch ahead, but reads it only to train."""

    used = False

    @property
    def data(self) -> list[Any]:
        self.used = True
        return self._data

    @data.setter
    def data(self, arrays: list[Any]) -> None:
        self._data = arrays


class BucketIter(SamplerLoader, mx.io.DataIter):
    """Feeds a ``BucketingModule`` from any sampler, padding each batch to a bucket key.

    All inputs are batch-first. The meter counts the rounding as padding, and so does a budget: the
    sampler is changed to plan its batches for the keys.

    Args:
        dataset: Its items are dicts by input name, or tuples in the order of the names.
        sampler: Its lengths are those of the first input, in time steps.
        buckets: The keys, or how many to choose so that they pad least. By default 8; under
            a `Budget` with ``pad_to_multiple``, its multiples.
            With ``fixed_shapes``, the sampler's, and a batch's ``pad`` counts its empty rows.
        data_names: The module's inputs. ``data_length`` gets the lengths of ``data``, and so on.
        label_names: The module's labels, named in the same way.
        pad_to: A fixed length for some inputs, by name. Other sequences are padded to the key.
        pad_value: What fills the padding; or a dict of that by name.
        dtype: The type of all inputs.
        counts: Each item's tokens or frames, if the loss is a mean over those; for `weight`.
    """

    @remember_call()
    def __init__(
        self,
        dataset: Any,
        sampler: BatchSampler,
        buckets: int | Iterable[int] | None = None,
        *,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        pad_to: Mapping[str, int] | None = None,
        pad_value: float | Mapping[str, float] = 0,
        dtype: Any = "float32",
        counts: Any = None,
    ) -> None:
        SamplerLoader.__init__(
            self, PlannedBatches(dataset, sampler, TrainerHooks(), counts=counts)
        )
        self._data_names, self._label_names = list(data_names), list(label_names)
        names = [*data_names, *label_names]
        self._fields = [n for n in names if n.removesuffix(_LENGTH) not in set(names) - {n}]
        self._pad_to, self._pad_value, self._dtype = dict(pad_to or {}), pad_value, dtype
        if unknown := self._pad_to.keys() - self._fields[1:]:
            raise ValueError(f"pad_to names {sorted(unknown)}, but takes {self._fields[1:]}")
        self._lengths = columns(sampler.lengths)[0]
        unkeyed = copy.copy(sampler)
        _plan_for_keys(unkeyed, None)  # an earlier iterator may have set keys
        plan = unkeyed.plan(all_ranks=True)
        longest = plan.reduce(np.maximum, self._lengths)
        cost = plan.cost
        self._shapes = cost if isinstance(cost, FixedShapes) and buckets is None else None
        buckets = [math.ceil(top) for top in self._shapes.tops] if self._shapes else buckets
        self.buckets = _keys(unkeyed, buckets, np.repeat(longest, plan.sizes))
        self.default_bucket_key = self.buckets[-1]
        _plan_for_keys(sampler, None if self._shapes else self.buckets)
        plan = sampler.plan(all_ranks=True)
        self._price_by_keys()
        # The module sizes its memory by this one shape, so it is as large as the largest batch.
        largest = self._cost().total(self._lengths, plan).max()
        mx.io.DataIter.__init__(self, math.ceil(largest / self.default_bucket_key))
        example = self._load([int(plan.indices[self._lengths[plan.indices].argmax()])], widest=True)
        self.provide_data, self.provide_label = (
            [mx.io.DataDesc(d.name, (self.batch_size, *d.shape[1:]), d.dtype) for d in described]
            for described in (example.provide_data, example.provide_label)
        )
        self.reset()

    def reset(self) -> None:
        """Make the next batch the first of a new pass."""
        self._pass: Iterator[_Batch] | None = None
        self._latest: _Batch | None = None
        self._batches.loaded = ()

    def __iter__(self) -> Iterator[Any]:
        return self

    def next(self) -> Any:
        """The next ``DataBatch``. It also has ``index``, ``weight`` and ``ends_step``."""
        if self._pass is None:
            self._batches.loaded = map(self._entry, self._batches.upcoming)
            self._pass = SamplerLoader.__iter__(self)
        try:
            self._latest = next(self._pass)
        except BaseException:
            self.reset()
            raise
        self._latest.weight, self._latest.ends_step = self.weight, self.ends_step
        return self._latest

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass, and leave the running one."""
        super().set_epoch(epoch)
        self.reset()

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the latest batch that was used, also in a callback of ``fit``."""
        if consumed is None and self._latest is not None:
            consumed = internal.drawn(self.sampler) - (not self._latest.used)
        return super().state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        super().load_state_dict(state, new_limits=new_limits or self._has_other_keys(state))
        # ``fit`` fails on an empty pass.
        self.set_epoch(self.epoch if self.sampler.upcoming() else self.epoch + 1)

    def _has_other_keys(self, state: Any) -> bool:
        """Whether the state's limits differ from the sampler's in the keys alone."""
        here = internal.options(self.sampler)[1].cost
        if not isinstance(state, Mapping) or not {"batch_size", "budget"} <= state.keys():
            return False  # the sampler says what is wrong with it
        if not here.budgets[0]:
            return False
        saved = Cost.from_json(state, len(here.budgets), here.item_cost)
        return saved != here and _with_keys(saved, here.budgets[0].widths) == here

    def _price_by_keys(self) -> None:
        """The keys decide every shape, so the meter need not read the tensors."""
        self._batches.exact_cost = self._cost()
        self._batches.meter.pads_as_planned = True

    def _entry(self, indices: list[int]) -> Entry:
        return self._load(indices), LoadResult()

    def _cost(self) -> Cost:
        return self._shapes or FixedWidths(None, (), tuple(self.buckets))

    def _key(self, length: float) -> int:
        return self.buckets[bisect_left(self.buckets, length)]

    def _load(self, indices: list[int], widest: bool = False) -> _Batch:
        key = self.default_bucket_key if widest else self._key(self._lengths[indices].max())
        widths = {name: self._pad_to.get(name, key) for name in self._fields}
        items = [self._item(index) for index in indices]
        rows = self._shapes.heights[self.buckets.index(key)] if self._shapes else len(items)
        items += [emptied(items[0])] * (rows - len(items))
        arrays, lengths = pad_collate(items, pad_value=self._pad_value, pad_to_multiple=widths)
        for name, found in lengths.items():
            if arrays[name].shape[1] > widths[name]:
                place = int(found.asnumpy().argmax())
                raise ValueError(
                    f"{name} of item {indices[place]} has {len(items[place][name])} steps, more "
                    f"than the {widths[name]} it is padded to: give pad_to={{{name!r}: ...}}"
                )
        arrays = {name + _LENGTH: found for name, found in lengths.items()} | arrays
        data, label = (
            {name: self._input(arrays, name) for name in names}
            for names in (self._data_names, self._label_names)
        )
        return _Batch(
            list(data.values()),
            list(label.values()),
            pad=rows - len(indices),
            index=indices,
            bucket_key=key,
            provide_data=[mx.io.DataDesc(n, a.shape, a.dtype) for n, a in data.items()],
            provide_label=[mx.io.DataDesc(n, a.shape, a.dtype) for n, a in label.items()],
        )

    def _input(self, arrays: dict[str, Any], name: str) -> Any:
        if not hasattr(arrays.get(name), "astype"):
            raise ValueError(f"the items give no numbers for the input {name!r}")
        return arrays[name].astype(self._dtype, copy=False)

    def _item(self, index: int) -> dict[str, Any]:
        item, first = self.dataset[index], self._fields[0]
        if not isinstance(item, Mapping):
            values = item if isinstance(item, tuple) else (item,)
            item = dict(zip(self._fields, values, strict=False))
            if len(values) != len(self._fields):
                raise ValueError(f"item {index} has {len(values)} field(s), for {self._fields}")
        if absent := [name for name in self._fields if name not in item]:
            raise ValueError(f"item {index} lacks {absent}: it has {list(item)}")
        if len(item[first]) != self._lengths[index]:
            raise ValueError(
                f"{first} of item {index} has {len(item[first])} steps, but the sampler has the "
                f"length {self._lengths[index]:g}: give the sampler lengths in time steps"
            )
        return {name: item[name] for name in self._fields}


def _with_keys(cost: Cost, keys: Sequence[int] | None) -> Cost:
    """The same limits, with the first input's budget counting the padding up to ``keys``."""
    budget, *others = cost.budgets
    if budget is None:
        return cost
    budget = replace(budget, widths=tuple(keys) if keys else None, padded=True)
    return replace(cost, budgets=(budget, *others))


def _plan_for_keys(sampler: BatchSampler, keys: list[int] | None) -> None:
    _, hardware, rank = internal.options(sampler)
    cost = _with_keys(hardware.cost, keys)
    if cost == hardware.cost:
        return
    try:
        internal.assign(sampler, replace(hardware, cost=cost), rank)
    except Refusal as error:
        raise Refusal(f"padded to the keys {keys}, {error.cause}", error.advice) from None


def _keys(sampler: BatchSampler, buckets: Any, batch_lengths: Any) -> list[int]:
    """The bucket keys; ``batch_lengths`` has, for each item, the longest of its batch."""
    items = internal.drawable(sampler)  # the others need no key
    top = max(1, math.ceil(columns(items.lengths)[0].max()))
    if buckets is None and items.cost.budget().pad_to_multiple:
        return np.unique(np.ceil(items.cost.widths(np.arange(1.0, top + 1)))).astype(int).tolist()
    if buckets is None or isinstance(buckets, numbers.Number):
        count = _DEFAULT_KEYS if buckets is None else check_int("buckets", buckets)
        best = BucketBatchSampler(np.append(batch_lengths, top), buckets=count, batch_size=1024)
        return sorted({*(max(1, math.ceil(edge)) for edge in best.boundaries), top})
    keys = sorted({check_int("a bucket key", key) for key in buckets})
    if not keys or keys[-1] < top:
        raise ValueError(f"buckets {keys} have no key for the longest item, of {top} steps")
    return keys
