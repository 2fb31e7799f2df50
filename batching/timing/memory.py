"""The peak memory of a step on some batches, in bytes; ``None`` if it ran out."""

from __future__ import annotations

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .devices import wait_for_devices

Step = Callable[[list[int]], object]
_OVER_LIMIT = 86  # the exit status of a trial that stopped itself
# How PyTorch and its libraries report a batch that is too large. cuDNN calls it unsupported, or
# finds no algorithm, when a workspace does not fit or a tensor outgrows its 32-bit indices.
_TOO_LARGE = (
    "out of memory",
    "can't allocate memory",
    "alloc_failed",
    "allocation_failed",
    "cudnn_status_not_supported",
    "unable to find a valid cudnn algorithm",
    "unable to find an engine",
    "canuse32bitindexmath",
)
_SPAWN_ADVICE = (
    "define the step at the top level of a module, call find_budget under "
    '`if __name__ == "__main__":`, or pass start_method="fork"'
)


def cuda_peak(step: Step, batches: list[list[int]], device: Any) -> int | None:
    """What PyTorch's allocator reserves at most, in this process."""
    import torch

    if not torch.cuda.is_available():
        raise ValueError(f"device is {device}, but PyTorch sees no CUDA device")
    torch.cuda.init()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    try:
        for batch in batches:
            step(list(batch))
        torch.cuda.synchronize(device)
        peak = torch.cuda.max_memory_reserved(device)
    except (MemoryError, RuntimeError) as error:
        if not _out_of_memory(error):
            raise
        peak = None
    gc.collect()  # only here has the traceback let go of the failed step's tensors
    torch.cuda.empty_cache()
    return peak


def process_peak(
    step: Step, batches: list[list[int]], max_bytes: float, start_method: str
) -> int | None:
    """The peak resident memory of a new process, which stops once it passes ``max_bytes``."""
    if sys.platform == "win32":
        raise NotImplementedError("measuring a process's memory needs Linux or macOS")
    context: Any = multiprocessing.get_context(start_method)
    try:
        # Pickled here: multiprocessing would share tensors, and the trial would train ours.
        sent = step if start_method == "fork" else pickle.dumps(step)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"the step does not pickle ({error}): {_SPAWN_ADVICE}") from None
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_trial, args=(sent, batches, max_bytes, sender))
    child.start()
    sender.close()
    try:
        answer = receiver.recv()
    except EOFError:
        child.join()
        if child.exitcode in (_OVER_LIMIT, -signal.SIGKILL):  # the latter is the kernel's doing
            return None
        answer = f"it ended with status {child.exitcode}; if it never began, {_SPAWN_ADVICE}"
    finally:
        child.kill()
        child.join()
        receiver.close()
    if isinstance(answer, str):
        raise RuntimeError(f"the step failed in its trial process: {answer}")
    return answer


def _trial(sent: Step | bytes, batches: list[list[int]], max_bytes: float, sender: Any) -> None:
    threading.Thread(target=_stop_above, args=(max_bytes,), daemon=True).start()
    doing = f"it could not be loaded there: {_SPAWN_ADVICE}"
    try:
        step = pickle.loads(sent) if isinstance(sent, bytes) else sent
        for batch in batches:
            doing = f"on {len(batch):,} items, the longest being item {batch[-1]}"
            step(list(batch))
            wait_for_devices()
    except Exception as error:
        sender.send(None if _out_of_memory(error) else f"{doing}\n{traceback.format_exc()}")
        return
    torch = sys.modules.get("torch")
    on_gpu = torch and torch.cuda.is_initialized()
    sender.send('it uses a GPU, so pass device="cuda"' if on_gpu else _own_peak())


def _stop_above(max_bytes: float) -> None:
    """Spare the machine the rest of a batch that is far too large."""
    while _own_peak() <= max_bytes:
        time.sleep(0.005)
    os._exit(_OVER_LIMIT)


def _own_peak() -> int:
    if sys.platform == "linux":  # where getrusage would report the parent's peak, if higher
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _TOO_LARGE)
