"""Running two ranks, and killing them from outside."""

import contextlib
import os
import signal
import time


def run_until(kill_at, ranks, steps):
    """Run the processes to their end or to step ``kill_at``; return the steps that were begun."""
    for process in ranks:
        process.start()
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline and not (kill_at and steps[0] >= kill_at):
        if all(p.exitcode == 0 for p in ranks) or any(p.exitcode for p in ranks):
            break
        time.sleep(0.002)
    for process in ranks:
        if process.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    for process in ranks:
        process.join()
    assert ranks[0].exitcode == (-signal.SIGKILL if kill_at else 0)
    return steps[0]


def count_steps(model, steps, rank, limit):
    """Count the model's calls where the parent sees them, and stall beyond ``limit``."""

    def count(*_):
        steps[rank] += 1
        while steps[rank] > limit:  # a slow test must not let the run finish unkilled
            time.sleep(1)

    model.register_forward_hook(count)
