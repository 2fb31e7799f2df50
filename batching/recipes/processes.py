"""Worker processes that do not outlive the command that started them."""

from __future__ import annotations

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    """In a worker: exit as soon as the parent has gone, even if it was killed."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return

    def watch() -> None:
        parent.join()
        os._exit(1)  # files are written atomically, so there is nothing to tidy

    threading.Thread(target=watch, daemon=True).start()
