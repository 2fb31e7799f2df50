"""Steps for trial processes. This module imports little, so that they start quickly."""

import os
import signal
from dataclasses import dataclass


@dataclass
class Hungry:
    """Touches a megabyte for each padded unit."""

    lengths: list

    def __call__(self, batch):
        return b"x" * (len(batch) * max(self.lengths[index] for index in batch) << 20)


def broken(batch):
    raise KeyError("no such feature")


def killed_beyond_two(batch):
    if len(batch) > 2:
        os.kill(os.getpid(), signal.SIGKILL)


def refused_beyond_two(batch):
    if len(batch) > 2:
        raise MemoryError


def quits(batch):
    os._exit(3)
