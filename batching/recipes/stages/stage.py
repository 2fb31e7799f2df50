"""A stage of a recipe: a folder named after all the settings that decide its content."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..files import read_json, write_json


class Stage:
    """Work that is done once for given settings.

    Other settings give another folder, so a mistyped flag never destroys a trained model.
    """

    def __init__(
        self, root: Path, name: str, settings: Mapping[str, Any], after: Stage | None = None
    ) -> None:
        self.name = name
        self.settings: dict[str, Any] = {**(after.settings if after else {}), **settings}
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()
        self.folder = root / f"{name}-{digest[:10]}"

    @property
    def done(self) -> bool:
        """Whether the work has been finished."""
        marker = self.folder / "done.json"
        return marker.exists() and read_json(marker)["settings"] == self.settings

    def run(
        self, work: Callable[[Path], None], say: Callable[[str], None], *, wait: bool = True
    ) -> None:
        """Do the work unless it is done. If another process is at it, wait or refuse."""
        if self.done:
            say(f"{self.name}: already done")
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise ValueError(f"another process is at work in {self.folder}") from None
            say(f"{self.name}: waiting for another process")
            lock.acquire()
        try:
            if not self.done:
                if changes := self._changes():
                    say(f"{self.name}: redone for a change in {', '.join(changes)}")
                for leftover in self.folder.glob(
                    "." + "[0-9a-f]" * 32 + "*"
                ):  # of a killed process
                    leftover.unlink()
                work(self.folder)
                write_json(self.folder / "done.json", {"settings": self.settings})
        finally:
            lock.release()

    def _changes(self) -> list[str]:
        markers = list(self.folder.parent.glob(f"{self.name}-*/done.json"))
        if not markers:
            return []
        before = read_json(max(markers, key=lambda path: path.stat().st_mtime))["settings"]
        return [key for key in self.settings | before if before.get(key) != self.settings.get(key)]
