"""Numbered byte strings in LMDB, shared by the threads and processes of one machine.

Locking is by ``flock``, and not by LMDB's own table. The kernel frees such a lock when its holder
is killed; it has no limit on readers; and it needs no mapped file, which on a full disk would
end the process with a bus error.
"""

from __future__ import annotations

import os
import struct
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

try:
    import fcntl

    import lmdb
except ImportError as error:
    raise ImportError(
        f'the cache needs Linux or macOS, and LMDB: pip install ".[cache]" ({error})'
    ) from error

Result = TypeVar("Result")
_CLAIM_FILES = 1024
_FIRST_MAP_BYTES = 1 << 26
_LEAST_FILE_BYTES = 8192  # LMDB's two header pages
_USAGE = struct.Struct("<QQ")
_CHECKSUM_BYTES = 4
_KEY_BYTES = 8
_OWNERS_FOLDER = 0o700
_OWNERS_FILE = 0o600

# LMDB allows one handle on a file in a process, and none across a fork.
_stores: weakref.WeakValueDictionary[Path, Store] = weakref.WeakValueDictionary()
_mutex = threading.RLock()


class Damaged(Exception):
    """The stored bytes are not what was written."""


FAILURES = (OSError, lmdb.Error, Damaged)


class Store:
    """One folder's entries. Get it from `Store.at`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._environment: Any = None

    @classmethod
    def at(cls, folder: Path) -> Store:
        """This process's handle on ``folder``, which is opened on first use."""
        with _mutex:
            return _stores.setdefault(folder, cls(folder))

    def __reduce__(self) -> tuple[Any, ...]:
        return Store.at, (self.folder,)

    def create(self, header: bytes) -> bytes:
        """Start the store with ``header`` unless it has a header, and return the stored header."""
        self.close()  # the folder may have been deleted since it was opened
        with suppress(FileExistsError):
            self.folder.parent.mkdir(_OWNERS_FOLDER, parents=True)
        for folder in self.folder, self.folder / "locks":
            folder.mkdir(_OWNERS_FOLDER, exist_ok=True)
        with suppress(OSError):  # a cache that exists may be open to all, or be someone else's
            self.folder.chmod(_OWNERS_FOLDER)
            (self.folder / "items.mdb").chmod(_OWNERS_FILE)
        return self._first_value(b"header", header)

    def sample(self, index: int, data: bytes) -> bytes:
        """The first ``data`` that anybody has given for this index. It is kept apart from `put`."""
        return self._first_value(b"sample" + _key(index), data)

    def get(self, index: int) -> memoryview | None:
        """An entry, or ``None``. Raises `Damaged` if it fails its checksum."""
        key = _key(index)
        entry = self._run(lambda transaction: transaction.get(key))
        if entry is None:
            return None
        data = memoryview(entry)[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, data):
            raise Damaged(f"item {index} fails its checksum")
        return data

    def indices_from(self, starts: list[int]) -> list[int]:
        """For each of ``starts``, the first stored index from there on, without repeats."""

        def find(transaction: Any) -> list[int]:
            cursor = transaction.cursor()
            keys = {cursor.key() for start in starts if cursor.set_range(_key(start))}
            return sorted(int.from_bytes(key, "big") for key in keys if len(key) == _KEY_BYTES)

        return self._run(find)

    def put(self, index: int, data: bytes, max_bytes: float) -> bool:
        """Store an entry if all together stay within ``max_bytes``, and say whether so."""
        key = _key(index)
        entry = _checksum(key, data) + data

        def add(transaction: Any) -> bool:
            items, used = _usage(transaction)
            if (old := transaction.get(key)) is not None:  # usually a damaged entry
                items, after = items - 1, used + len(entry) - len(old)
            else:
                after = used + len(data)
            if after > max(used, max_bytes):
                return False
            transaction.put(key, entry)
            transaction.put(b"usage", _USAGE.pack(items + 1, after))
            return True

        return self._run(add, write=True)

    def usage(self) -> tuple[int, int]:
        """The number of entries, and their bytes."""
        return self._run(_usage)

    @contextmanager
    def claim(self, index: int) -> Iterator[None]:
        """Wait until nobody else is preparing an item, and keep them waiting in turn."""
        with ExitStack() as stack:
            with suppress(OSError):  # without the lock, work may be doubled but is never wrong
                stack.enter_context(self._locked(str(index % _CLAIM_FILES), fcntl.LOCK_EX))
            yield

    def close(self) -> None:
        """Let go of the file until the next use."""
        with _mutex:
            environment, self._environment = self._environment, None
            if environment is not None:
                environment.close()

    def _first_value(self, key: bytes, value: bytes) -> bytes:
        def settle(transaction: Any) -> bytes:
            transaction.put(key, value, overwrite=False)
            return transaction.get(key)

        return self._run(lambda transaction: transaction.get(key)) or self._run(settle, write=True)

    def _run(self, action: Callable[[Any], Result], write: bool = False) -> Result:
        with _mutex:
            if self._environment is None:
                self._open()
            environment = self._environment
            with self._locked("store", fcntl.LOCK_EX if write else fcntl.LOCK_SH):
                while True:
                    try:
                        with environment.begin(write=write) as transaction:
                            return action(transaction)
                    except (lmdb.MapFullError, lmdb.MapResizedError):
                        environment.set_mapsize(2 * environment.info()["map_size"])

    def _open(self) -> None:
        path = self.folder / "items.mdb"
        with self._locked("store", fcntl.LOCK_EX):
            if path.exists() and path.stat().st_size < _LEAST_FILE_BYTES:
                path.unlink()  # its creation was cut short
            try:
                # No syncing: a commit survives a killed process without it, and after a power
                # cut the checksums tell. Without writemap, a full disk is an ordinary error.
                options = {"subdir": False, "lock": False, "sync": False, "readahead": False}
                self._environment = lmdb.open(
                    str(path), _FIRST_MAP_BYTES, mode=_OWNERS_FILE, max_spare_txns=0, **options
                )
            except (lmdb.InvalidError, lmdb.VersionMismatchError, lmdb.CorruptedError) as error:
                raise Damaged(str(error)) from error
            # A power cut may leave the file short, and reading past its end is a bus error.
            pages = self._environment.info()["last_pgno"] + 1
            if path.stat().st_size < (size := pages * self._environment.stat()["psize"]):
                os.truncate(path, size)

    @contextmanager
    def _locked(self, name: str, mode: int) -> Iterator[None]:
        descriptor = os.open(f"{self.folder}/locks/{name}", os.O_RDWR | os.O_CREAT, _OWNERS_FILE)
        try:
            fcntl.flock(descriptor, mode)
            try:
                yield
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough after a fork
        finally:
            os.close(descriptor)


def _key(index: int) -> bytes:
    return index.to_bytes(_KEY_BYTES, "big")


def _checksum(key: bytes, data: bytes | memoryview) -> bytes:
    return zlib.crc32(data, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES, "little")


def _usage(transaction: Any) -> tuple[int, int]:
    return _USAGE.unpack(transaction.get(b"usage") or bytes(_USAGE.size))


def _before_fork() -> None:
    _mutex.acquire()
    for store in list(_stores.values()):
        store.close()


def _after_fork_in_child() -> None:
    global _mutex
    _mutex = threading.RLock()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _mutex.release(),
    after_in_child=_after_fork_in_child,
)
