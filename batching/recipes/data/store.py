"""The features stage: every utterance's frames, end to end in one memory-mapped file."""

from __future__ import annotations

import functools
import multiprocessing
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from ..config import Features
from ..corpora.source import Utterances
from ..files import read_arrays, replacing, write_arrays
from ..processes import end_with_parent
from .features import features_of

DTYPE = np.dtype("<f2")
CHUNK = 32
# A process takes about as long to start as this many utterances take to compute.
MIN_UTTERANCES_PER_JOB = 1000


class FeatureStore:
    """Reads one set. ``store[i]`` has shape (frames, mels), and touches only those frames."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path = folder / f"{name}.f16"
        _, index = read_arrays(folder / f"{name}.npz")
        self.offsets, self.mean, self.deviation = (index[k] for k in ("offsets", "mean", "std"))
        self.frames = np.diff(self.offsets)
        if self.path.stat().st_size != self.offsets[-1] * len(self.mean) * DTYPE.itemsize:
            raise ValueError(f"{self.path} is damaged: delete {folder} to compute it again")

    @functools.cached_property
    def _values(self) -> np.ndarray:
        return np.asarray(np.memmap(self.path, DTYPE, "r")).reshape(-1, len(self.mean))

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._values[self.offsets[index] : self.offsets[index + 1]]

    def __getstate__(self) -> dict[str, Any]:
        # A loader's worker maps the file itself; pickling the map would copy the corpus.
        return {key: value for key, value in vars(self).items() if key != "_values"}


def write_store(folder: Path, name: str, items: Iterable[np.ndarray]) -> None:
    """Store arrays of shape (frames, mels) one at a time, with each band's statistics."""
    offsets, sums = [0], np.zeros(())
    with replacing(folder / f"{name}.f16") as file:
        for item in items:
            file.write(item.astype(DTYPE).tobytes())
            offsets.append(offsets[-1] + len(item))
            sums = sums + np.stack([item, item**2]).sum(axis=1, dtype=np.float64)
    mean, squares = sums / offsets[-1]
    deviation = np.sqrt(np.maximum(squares - mean**2, 1e-6))
    index = {"offsets": np.array(offsets, np.int64), "mean": mean, "std": deviation}
    write_arrays(folder / f"{name}.npz", {}, index)


def compute_features(
    folder: Path, sets: dict[str, Utterances], options: Features, jobs: int
) -> None:
    """Store every set's features. Sets that an interrupted run has finished are kept."""
    for name, utterances in sets.items():
        if not (folder / f"{name}.npz").exists():
            items = _extract_all(utterances, options, jobs)
            total = len(utterances.ids)
            write_store(folder, name, tqdm(items, f"features: {name}", total, False, disable=None))


def _extract(utterances: Utterances, options: Features, index: int) -> np.ndarray:
    try:
        samples = utterances.load_audio(index, options.sample_rate)
        return features_of(samples, options)
    except (OSError, ValueError, RuntimeError) as error:
        raise ValueError(f"utterance {utterances.ids[index]}: {error}") from error


def _extract_all(utterances: Utterances, options: Features, jobs: int) -> Iterator[np.ndarray]:
    indices = range(len(utterances.ids))
    jobs = min(jobs, len(indices) // MIN_UTTERANCES_PER_JOB)
    if jobs < 2:
        yield from (_extract(utterances, options, index) for index in indices)
        return
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (utterances, options))
    try:
        yield from pool.map(_extract_in_worker, indices, chunksize=CHUNK)
    finally:
        pool.shutdown(cancel_futures=True)


_worker_task: list[Any] = []


def _start_worker(utterances: Utterances, options: Features) -> None:
    end_with_parent()
    threadpool_limits(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # for PyTorch, which an encoder loads later
    _worker_task[:] = utterances, options


def _extract_in_worker(index: int) -> np.ndarray:
    utterances, options = _worker_task
    return _extract(utterances, options, index)
