"""``steps.jsonl``: a line for each optimiser step."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ..files import VERSION, naming_when_full


class StepLog:
    """Appends to the log. ``size`` goes into checkpoints, so that a resumed run repeats no line."""

    def __init__(self, path: Path, size: int) -> None:
        self.path = path
        path.touch()
        self.size = min(size, path.stat().st_size)
        os.truncate(path, self.size)

    def add(self, **values: Any) -> None:
        """Append one step."""
        with naming_when_full(self.path), open(self.path, "ab") as file:
            self.size += file.write(json.dumps({"version": VERSION, **values}).encode() + b"\n")
