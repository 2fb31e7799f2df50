"""How fast are the lengths of a folder of WAV files read? Against Lhotse's ``from_dir``.

python -m benchmarks.scan_audio path/to/fsdd/recordings [--against CHECKOUT]

With ``--against``, another checkout of batching takes Lhotse's place.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median


def reader_of(checkout: Path) -> Callable:
    """``read_corpus`` of a checkout, imported under a name of its own."""
    name = f"batching_{abs(hash(checkout))}"
    spec = importlib.util.spec_from_file_location(name, checkout / "batching/__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{name}.corpora").read_corpus


def ours(read_corpus: Callable, folder: str) -> list[float]:
    return read_corpus(folder, progress=False).lengths.tolist()


def lhotse(jobs: int, folder: str) -> list[float]:
    from lhotse import RecordingSet

    return [one.duration for one in RecordingSet.from_dir(folder, "*.wav", num_jobs=jobs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--against", type=Path, help="compare with another checkout of batching")
    args = parser.parse_args()

    checkouts = {"batching": Path(__file__).parents[1], "the other checkout": args.against}
    scans = {name: partial(ours, reader_of(path)) for name, path in checkouts.items() if path}
    cached = list(scans)
    if not args.against:
        scans |= {"Lhotse, 1 job": partial(lhotse, 1), "Lhotse, 2 jobs": partial(lhotse, 2)}

    expected = None
    times: dict[str, list[float]] = {}
    for _ in range(1 + args.rounds):  # the first round imports, and fills the page cache
        for name, scan in scans.items():
            with tempfile.TemporaryDirectory() as cache:
                os.environ["BATCHING_CACHE_DIR"] = cache
                for run in [name, f"{name}, cached"] if name in cached else [name]:
                    start = time.perf_counter()
                    lengths = sorted(scan(args.folder))
                    times.setdefault(run, []).append(time.perf_counter() - start)
                    expected = expected or lengths
                    if lengths != expected:
                        raise SystemExit(f"{run} found other lengths than batching")
    print(f"{len(expected):,} files, median of {args.rounds} rounds")
    first = median(times["batching"][1:])
    for name, (_, *seconds) in times.items():
        print(f"{name:28}{median(seconds):6.2f} s ({median(seconds) / first:.2f} x)")


if __name__ == "__main__":
    main()
