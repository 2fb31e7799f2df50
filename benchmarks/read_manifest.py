"""How fast, and in how much memory, is a large Lhotse manifest read? Against Lhotse itself.

python -m benchmarks.read_manifest [--lines 1000000] [--tenfold] [--against CHECKOUT]

The cuts are shaped like LibriSpeech's, with a recording and a transcript each, and gzipped. Every
reader runs in a process of its own; imports are not timed, but count towards the peak memory.
The times are CPU seconds.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

READERS = ("batching", "lhotse-lazy", "lhotse")
ROOT = Path(__file__).parents[1]


def write_manifest(path: Path, lines: int) -> None:
    """Lhotse writes one cut; the others are that line with their own id, duration and words."""
    from lhotse import AudioSource, Recording, SupervisionSegment

    source = AudioSource("file", [0], "/corpora/LibriSpeech/train-clean-100/103/1240/@id.flac")
    cut = Recording("@id", [source], 16000, 197520, 12.345).to_cut()
    cut.supervisions = [SupervisionSegment("@id", "@id", 0, 12.345, 0, "@text", "English", "103")]
    line, draw = json.dumps(cut.to_dict()) + "\n", random.Random(0)
    words = ["".join(draw.choices("ETAOINSHRDLU", k=draw.randint(2, 7))) for _ in range(5000)]
    samples = [draw.randrange(24000, 370000, 80) for _ in range(10007)]
    shapes = [
        line.replace("12.345", str(count / 16000))
        .replace("197520", str(count))
        .replace("@text", " ".join(draw.choices(words, k=count // 5800)))
        for count in samples
    ]
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(
            shapes[i % len(shapes)].replace("@id", f"103-1240-{i:08d}") for i in range(lines)
        )


def read(reader: str, path: str) -> None:
    if reader == "batching":
        from batching.corpora import read_corpus

        start = time.process_time()
        lengths = read_corpus(path).lengths
    else:
        from lhotse import load_manifest, load_manifest_lazy

        start = time.process_time()
        cuts = (load_manifest if reader == "lhotse" else load_manifest_lazy)(path)
        lengths = [cut.duration for cut in cuts]
    seconds = time.process_time() - start
    print(json.dumps([seconds, peak_megabytes(), round(float(sum(lengths)))]))


def peak_megabytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's getrusage includes the peak of the parent process
        return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run(reader: str, path: Path, checkout: Path = ROOT) -> list[float]:
    command = [sys.executable, __file__, "--read", reader, str(path)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--tenfold", action="store_true", help="compare with ten times the lines")
    parser.add_argument("--against", type=Path, help="compare with another checkout of batching")
    parser.add_argument("--read", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.read:
        return read(*args.read)
    with tempfile.TemporaryDirectory() as folder:
        path, large = Path(folder, "cuts.jsonl.gz"), Path(folder, "large.jsonl.gz")
        write_manifest(path, args.lines)
        if args.tenfold:
            write_manifest(large, 10 * args.lines)
            rivals = [("batching, 10 x the lines", ("batching", large))]
        elif args.against:
            rivals = [("the other checkout", ("batching", path, args.against))] * 2
        else:
            rivals = [(reader, (reader, path)) for reader in READERS[1:]]
        ours, rows = [run("batching", path)], []
        for name, arguments in rivals:
            rows.append((name, run(*arguments)))
            ours.append(run("batching", path))
    seconds, megabytes, total = sorted(ours)[(len(ours) - 1) // 2]
    print(f"{args.lines:,} lines; our runs took {', '.join(f'{one[0]:.1f}' for one in ours)} s")
    for name, (took, peak, found) in [("batching", [seconds, megabytes, total]), *rows]:
        if not args.tenfold and found != total:
            raise SystemExit(f"{name} found {found} s in all, and we {total} s")
        print(f"{name:28}{took:7.1f} s ({took / seconds:4.1f} x){peak:8,.0f} MB")


if __name__ == "__main__":
    main()
