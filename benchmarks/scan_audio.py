"""How fast are the lengths of a folder of WAV files read? Against Lhotse's ``from_dir``.

python -m benchmarks.scan_audio path/to/fsdd/recordings
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from statistics import median

from lhotse import RecordingSet

from batching.corpora import read_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    def lhotse(jobs: int) -> list[float]:
        return [one.duration for one in RecordingSet.from_dir(args.folder, "*.wav", num_jobs=jobs)]

    def ours(cache: str) -> list[float]:
        os.environ["BATCHING_CACHE_DIR"] = cache
        return read_corpus(args.folder, progress=False).lengths.tolist()

    times: dict[str, list[float]] = {}
    expected = sorted(lhotse(1))  # this also puts the files in the page cache for everybody
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as cache:
            for name, scan, argument in (
                ("batching, first run", ours, cache),
                ("batching, second run", ours, cache),
                ("Lhotse, 1 job", lhotse, 1),
                ("Lhotse, 2 jobs", lhotse, 2),
            ):
                start = time.perf_counter()
                lengths = scan(argument)
                times.setdefault(name, []).append(time.perf_counter() - start)
                if sorted(lengths) != expected:
                    raise SystemExit(f"{name} found other lengths than Lhotse")
    print(f"{len(expected):,} files, median of {args.rounds} rounds")
    first = median(times["batching, first run"])
    for name, seconds in times.items():
        print(f"{name:24}{median(seconds):6.2f} s ({median(seconds) / first:.1f} x)")


if __name__ == "__main__":
    main()
