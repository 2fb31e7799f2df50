"""Caching a dataset's items, after MinIO in CoorDL (Mohan et al., arXiv 2007.06775)."""

from __future__ import annotations

import hashlib
import json
import operator
import os
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.checks import check_number
from ..core.item_trials import random_item_error, same_item, tried_indices
from . import codec as plain
from .store import FAILURES, Damaged, Store

_VERSION = 1
_FULL = 0.99  # below this share of the limit, an item that does not fit is merely a huge one


@dataclass(frozen=True)
class CacheUsage:
    """What a cache holds, whichever process stored it.

    Attributes:
        items: The number of stored items.
        bytes: Their encoded size, which ``max_bytes`` limits.
        share: Their share of the dataset, and so the hit rate of an epoch.
    """

    items: int
    bytes: int
    share: float


class CachedDataset:
    """A dataset whose items are prepared once, and then read from ``directory``.

    It keeps the items that come first, up to ``max_bytes``, and never evicts: in a shuffled epoch
    no item is likelier than another, so eviction could only lose hits. All workers, ranks and
    jobs of one user that give the same directory and key share one copy. Nobody else may read it.

    Construction reads a few items. It refuses a dataset whose items are random, or differ from
    the items that are stored under ``key``.

    Args:
        dataset: Anything with ``len()`` and integer indices, whose item for an index is always
            the same. Apply random augmentation to what the cache returns.
        directory: On a local disk or in shared memory, not on a network file system.
        key: Your name for the data and its preprocessing. Change it whenever they change.
        max_bytes: The limit on the encoded items of this key.
        codec: Something with ``dumps`` and ``loads``, for items that are not made of numbers,
            text, bytes, arrays, tensors, lists, tuples and dicts. With ``pickle``, whoever can
            write to the directory can run code in your job.
    """

    def __init__(
        self,
        dataset: Any,
        directory: str | os.PathLike[str],
        *,
        key: str,
        max_bytes: float,
        codec: Any = plain,
    ) -> None:
        if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
            raise TypeError(f"dataset must have len() and indices, got {type(dataset).__name__}")
        if not isinstance(key, str) or not key:
            problem = ValueError if key == "" else TypeError
            raise problem(
                f"key must be text that names the data and its preprocessing, got {key!r}"
            )
        if not (hasattr(codec, "dumps") and hasattr(codec, "loads")):
            raise TypeError(f"codec must have dumps and loads, got {codec!r}")
        self.dataset = dataset
        self._length = len(dataset)
        self._max_bytes = check_number("max_bytes", max_bytes, zero=True)
        self._dumps, self._loads = codec.dumps, codec.loads  # a module would not pickle
        self._filling, self._warned = True, False
        name = None if codec is plain else getattr(codec, "__name__", type(codec).__name__)
        digest = hashlib.sha256(json.dumps([key, name]).encode()).hexdigest()[:32]
        self._store = Store.at(Path(directory).expanduser().resolve() / digest)
        self._check({"version": _VERSION, "key": key, "codec": name, "items": self._length})
        self._try_items(key)

    @property
    def folder(self) -> Path:
        """Where this key's items lie. Delete it to free the space."""
        return self._store.folder

    def usage(self) -> CacheUsage:
        """What the cache holds now."""
        try:
            items, used = self._store.usage()
        except FAILURES as error:
            self._warn(error)
            items = used = 0
        return CacheUsage(items, used, items / max(1, self._length))

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        if not -self._length <= operator.index(index) < self._length:
            raise IndexError(f"no item {index} in a dataset of {self._length:,}")
        index = operator.index(index) % self._length
        if (data := self._read(index)) is None:
            if not self._filling:
                return self.dataset[index]  # nobody gains by waiting for what cannot be kept
            with self._store.claim(index):
                if (data := self._read(index)) is None:
                    return self._prepare(index)
        return self._loads(data if self._loads is plain.loads else bytes(data))

    def _read(self, index: int) -> memoryview | None:
        try:
            return self._store.get(index)
        except FAILURES as error:
            self._warn(error)
            return None

    def _prepare(self, index: int) -> Any:
        item = self.dataset[index]
        try:
            data = self._dumps(item)
        except TypeError as error:
            raise TypeError(f"cannot cache item {index}: {error}") from error
        try:
            if not self._store.put(index, data, self._max_bytes):
                self._filling = self._store.usage()[1] < _FULL * self._max_bytes
        except FAILURES as error:
            self._filling = False
            self._warn(error)
        return item

    def _try_items(self, key: str) -> None:
        """Compare a few fresh items with the stored items, or else with a second reading."""
        indices = tried_indices(self._length)
        with suppress(*FAILURES):  # a partly filled cache may hold none of these indices
            indices = sorted({*indices, *self._store.indices_from(indices)})
        needs_sample = self._filling and self._max_bytes > 0
        for index in indices:
            stored: Any = self._read(index)
            try:
                fresh = self._dumps(self.dataset[index])
                if stored is not None and self._are_same(fresh, bytes(stored)):
                    continue
                is_stable = self._are_same(fresh, self._dumps(self.dataset[index]))
                if is_stable and stored is None and needs_sample:
                    # Two datasets may both open an empty cache before either has filled it.
                    needs_sample = False
                    sample = self._store.sample(index, fresh)
                    stored = None if self._are_same(fresh, sample) else sample
            except Exception:
                continue  # a bad item raises when it is drawn, where skip_bad can leave it out
            if not is_stable:
                raise random_item_error(index, "the cache")
            if stored is not None:
                raise ValueError(
                    f"item {index} differs from the item stored under the key {key!r}, so the data "
                    f"or its preprocessing has changed: change the key, or delete {self.folder}"
                )

    def _are_same(self, first: bytes, second: bytes) -> bool:
        return first == second or same_item(self._loads(first), self._loads(second))

    def _check(self, header: dict[str, Any]) -> None:
        try:
            found = json.loads(self._store.create(json.dumps(header).encode()))
        except (Damaged, ValueError) as error:
            raise ValueError(f"the cache {self.folder} is damaged ({error}): delete it") from None
        except (PermissionError, NotADirectoryError, FileExistsError):
            raise  # a wrong path is the user's to mend; a full disk should not stop training
        except FAILURES as error:
            self._filling = False
            self._warn(error)
            return
        if found.get("version") != _VERSION:
            raise ValueError(
                f"the cache {self.folder} has version {found.get('version')!r}, and this release "
                f"reads {_VERSION}: delete it, or use another directory"
            )
        if found != header:
            raise ValueError(
                f"the key {header['key']!r} in {self.folder.parent} names a dataset of "
                f"{found.get('items')} items, but this one has {self._length}: change the key"
            )

    def _warn(self, error: Exception) -> None:
        if not self._warned:
            self._warned = True
            message = (
                f"the cache {self.folder} failed ({error}); the dataset supplies what it lacks"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=4)
