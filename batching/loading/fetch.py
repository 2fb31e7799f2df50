"""Loading and collating one batch, in a worker or in the main process.

Errors come back as values. An error raised through a framework's loader would end the pass, or
cost the whole batch.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ..meter.shapes import Shapes, collate_and_look
from .bad_items import Fault, describe
from .workers import Request, seed_python_and_numpy

_NAMED_ITEMS = 8  # of a batch that fails as a whole
SAMPLE_ITEMS = 5  # that show what a usual item is like
_SCALARS = (int, float, str, bytes)


@dataclass
class LoadResult:
    """What comes with a loaded batch. Pinning and moving to a device pass over it.

    Attributes:
        shapes: The shapes of the batch's tensors and items; ``None`` if there is no batch.
        bad: The items that were left out, by their places in the planned batch.
        failure: The error that the loop gets in place of the batch.
    """

    shapes: Shapes | None = None
    bad: dict[int, Fault] = field(default_factory=dict)
    failure: Fault | None = None

    @property
    def has_batch(self) -> bool:
        """Whether any item was loaded and collated."""
        return self.shapes is not None

    @property
    def is_empty(self) -> bool:
        """Whether all items were left out as bad."""
        return self.shapes is None and self.failure is None


Entry = tuple[Any, LoadResult]


class Fetcher:
    """Stands in for a dataset in a framework's loader. Its key is a whole batch of indices.

    A subclass may load its items from other keys than indices, such as Lhotse's cuts.

    Args:
        dataset: The user's dataset.
        collate: The user's collate function.
        skip: Leave bad items out. Otherwise the first bad item fails its batch.
    """

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], skip: bool) -> None:
        self.dataset = dataset
        self.collate = collate
        self.skip = skip

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, keys: Sequence[Any]) -> Entry:
        if isinstance(keys, Request):
            self._seed(keys.seed)
        items = []
        bad = {}
        for place, key in enumerate(keys):
            try:
                items.append(self._load(key))
            except Exception as error:
                bad[place] = Fault.of(error, self._name(key))
                if not self.skip:
                    return None, LoadResult(failure=bad[place])
        if not items:
            return None, LoadResult(bad=bad)
        try:
            batch, shapes = self._collate(items)
        except Exception as error:
            if self.skip:
                return self._without_bad_items(keys, bad)
            return None, LoadResult(failure=self._blame(dict(enumerate(keys)), error))
        return batch, LoadResult(shapes, bad)

    def _seed(self, seed: int) -> None:
        """Seed this process's global generators. A framework adds its own."""
        seed_python_and_numpy(seed)

    def _load(self, key: Any) -> Any:
        """An item that the collate function is free to change."""
        item = self.dataset[key]
        return copy_item(item) if self.skip else item  # a list would give the changed item again

    def _collate(self, items: list[Any]) -> tuple[Any, Shapes]:
        return collate_and_look(self.collate, items, len(items))

    def _name(self, key: Any) -> str:
        return f"item {key}"

    def _outline(self, key: Any) -> str:
        return outline_of(self._load(key))

    def _sample(self, batch: list[Any]) -> list[Any]:
        """The keys of a few items from all over the data."""
        count = len(self.dataset)
        return list(range(0, count, -(-count // SAMPLE_ITEMS)))

    # What follows runs only when a collate function has failed. It may have changed its items, so
    # every attempt loads them anew.

    def _without_bad_items(self, keys: Sequence[Any], bad: dict[int, Fault]) -> Entry:
        """The batch of the items that can be collated. ``bad`` has those that failed to load."""
        left = {place: key for place, key in enumerate(keys) if place not in bad}
        for find_errors in self._errors_alone, self._errors_in_company:
            for place, error in find_errors(left).items():
                bad[place] = Fault.of(error, self._name(left.pop(place)))
            if not left:
                return None, LoadResult(bad=bad)
            try:
                batch, shapes = self._collate([self._load(key) for key in left.values()])
                return batch, LoadResult(shapes, bad)
            except Exception as error:
                failure = self._of_the_batch(left, error)
        return None, LoadResult(bad=bad, failure=failure)

    def _blame(self, keys: dict[int, Any], batch_error: Exception) -> Fault:
        """The error of the item that made its batch fail."""
        # Items in a list stay changed, and may now raise other errors than the batch did.
        errors = self._errors_alone(keys)
        for place, error in errors.items():
            if type(error) is type(batch_error):
                return Fault.of(error, self._name(keys[place]))
        if len(errors) == 1:
            return Fault.of(batch_error, self._name(keys[min(errors)]))
        for place, error in self._errors_in_company(keys).items():
            return Fault.of(error, self._name(keys[place]))
        return self._of_the_batch(keys, batch_error)

    def _of_the_batch(self, keys: dict[int, Any], error: Exception) -> Fault:
        names = ", ".join(map(self._name, list(keys.values())[:_NAMED_ITEMS]))
        if len(keys) > _NAMED_ITEMS:
            names += f" and {len(keys) - _NAMED_ITEMS} more"
        return Fault.of(error, f"the batch of {names}")

    def _errors_alone(self, keys: dict[int, Any]) -> dict[int, Exception]:
        """The errors of the items that cannot be collated even as a batch of one."""
        errors = {place: self._error_of(key) for place, key in keys.items()}
        return {place: error for place, error in errors.items() if error is not None}

    def _errors_in_company(self, keys: dict[int, Any]) -> dict[int, Exception]:
        """The errors of the items that are unlike the usual ones, as a stereo clip among mono."""
        sample = self._sample(list(keys.values()))
        usual = next((key for key in sample if self._fits_most(key, sample)), None)
        if usual is None:
            return {}
        errors: dict[int, Exception] = {}
        for place, key in keys.items():
            cause = self._error_of(usual, key)
            # A pair may also fail for its size, but then so does one of the items when doubled.
            if cause is None or self._error_of(key, key) or self._error_of(usual, usual):
                continue
            own, others = self._outline(key), self._outline(usual)
            reason = describe(cause) if own == others else f"it is {own}, where they are {others}"
            errors[place] = ValueError(f"it cannot share a batch with the other items: {reason}")
            errors[place].__cause__ = cause
        return errors

    def _fits_most(self, key: Any, sample: list[Any]) -> bool:
        partners = [other for other in sample if self._error_of(key, other) is None]
        return 2 * len(partners) > len(sample)

    def _error_of(self, *keys: Any) -> Exception | None:
        """What goes wrong with a batch of these items, if anything does."""
        try:
            self._collate([self._load(key) for key in keys])
        except Exception as error:
            return error
        return None


def outline_of(item: Any) -> str:
    """An item's fields and shapes, for a message."""
    if hasattr(item, "shape"):
        return f"an array of shape {tuple(item.shape)}"
    if isinstance(item, Mapping):
        fields = ", ".join(f"{name!r}: {outline_of(value)}" for name, value in item.items())
        return f"{{{fields}}}"
    if isinstance(item, tuple):
        return f"({', '.join(map(outline_of, item))})"
    return type(item).__name__


def copy_item(item: Any, deep: bool = False) -> Any:
    """An item in dicts, lists and tuples of its own. If ``deep``, all else is copied too."""
    kind = type(item)
    if kind is dict:
        return {name: copy_item(value, deep) for name, value in item.items()}
    if kind is list and item and isinstance(item[0], _SCALARS):
        return item.copy()
    if kind is list or kind is tuple:
        return kind(copy_item(value, deep) for value in item)
    if not deep or isinstance(item, _SCALARS):
        return item
    if hasattr(item, "clone"):  # deepcopy would copy the whole storage behind a tensor's view
        return item.clone()
    with suppress(TypeError):  # an open file, say
        return copy.deepcopy(item)
    return item


def copy_of(batch: Any) -> Any:
    """The same tensors in containers of their own, so that a loop may pop the labels from one."""
    if hasattr(batch, "shape"):
        return batch
    if type(batch) in (tuple, list):
        return type(batch)(map(copy_of, batch))
    return copy.copy(batch)
