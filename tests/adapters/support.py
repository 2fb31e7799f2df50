"""A corpus whose items tell their index, and ways to check what reached a model."""

import os
import socket
import subprocess
import sys

import numpy as np

import batching
from tests.support import ROOT, examples_by_heading

RANK, WORLD = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
LENGTHS = np.random.RandomState(0).randint(3, 40, 83)
ITEMS = [
    (np.random.RandomState(index).randn(length, 2).astype("float32"), index)
    for index, length in enumerate(LENGTHS)
]


class Crash(Exception):
    pass


class Seen(list):
    """The batches that reached a model, which crashes on the one after ``limit``."""

    def __init__(self, limit=None):
        super().__init__()
        self.limit = limit

    def note(self, indices):
        if len(self) == self.limit:
            raise Crash
        self.append([int(index) for index in indices])


def new_sampler(**options):
    return batching.AlternatedBatchSampler(LENGTHS, **{"budget": 200, **options})


def expected(sampler=None, epochs=3):
    """This rank's batches, from a sampler that no adapter has touched."""
    share = (sampler or new_sampler()).replace(rank=RANK, world_size=WORLD)
    return [batch for epoch in range(epochs) for batch in share.plan(epoch)]


def flat(batches):
    return sorted(index for batch in batches for index in batch)


def example(page, heading, **names):
    """Run the one example under a heading of a guide, and return its variables."""
    (block,) = examples_by_heading(f"docs/guides/{page}")[heading]
    exec(compile(block, f"{page}, {heading}", "exec"), names)
    return names


def loopback():
    """An environment in which two processes meet on this machine only."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    return {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }


def torchrun(*arguments):
    meeting = loopback()
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1"]
    launch.append(f"--master-port={meeting['MASTER_PORT']}")
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *arguments],
        env=os.environ | meeting,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
