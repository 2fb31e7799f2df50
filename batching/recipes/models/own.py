"""A user's own network, as ``FILE.py:CLASS``: loading the class, and checking what it gives."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..files import file_digest

PREFIX = "own."  # of its weights' names, which could otherwise clash with a file's other arrays
_TRIAL_FRAMES = (192, 144, 96)


class NetworkClass(NamedTuple):
    """A class in a Python file."""

    path: Path
    name: str

    @classmethod
    def parse(cls, text: str) -> NetworkClass:
        """Read ``FILE.py:CLASS``."""
        path, _, name = text.rpartition(":")
        if not path.endswith(".py") or not name.isidentifier():
            raise ValueError(f"--model takes FILE.py:CLASS, got {text!r}")
        return cls(Path(path), name)

    def __str__(self) -> str:
        return f"{self.path.name}:{self.name}"

    def identity(self) -> str:
        """Changes when the file is edited, but not when it is moved."""
        return f"{file_digest(self.path)}:{self.name}"

    def build(self, base: Any, inputs: int, outputs: int) -> Any:
        """Run the file, which may import its neighbours, and construct the class."""
        name = f"batching_network_{file_digest(self.path)}"
        if name not in sys.modules:
            spec: Any = importlib.util.spec_from_file_location(name, self.path)
            sys.path.append(str(self.path.resolve().parent))
            sys.modules[name] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        kind = getattr(sys.modules[name], self.name, None)
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise ValueError(
                f"{self.path} has no class {self.name} that derives from {base.__module__}."
                f"{base.__name__}; --framework says which kind is wanted"
            )
        return getattr(sys.modules[name], self.name)(inputs, outputs)

    def checked(self, result: Any, items: int, outputs: int) -> tuple[Any, Any]:
        """The scores and the lengths that ``forward`` returned, if they have the right shapes."""
        parts = result if isinstance(result, tuple | list) else [result]
        shapes = [tuple(getattr(each, "shape", ())) for each in parts]
        match shapes:
            case [(rows, _, width), (count,)] if (rows, width, count) == (items, outputs, items):
                return parts[0], parts[1]
        raise ValueError(
            f"{self}: forward must return scores of shape ({items}, frames, {outputs}) and lengths "
            f"of shape ({items},), got {' and '.join(map(str, shapes))}"
        )


class OwnNetwork(NamedTuple):
    """What a trained model notes of its network. ``stride`` is the input steps for one output."""

    name: str
    framework: str
    stride: float


def tried_stride(recogniser: Any, network: NetworkClass, inputs: int) -> float:
    """Run a made-up batch, refuse lengths that do not fit the scores, and return the stride."""
    shape = len(_TRIAL_FRAMES), max(_TRIAL_FRAMES), inputs
    features = np.random.RandomState(0).standard_normal(shape).astype(np.float32)
    scores, lengths = recogniser.outputs(features, np.array(_TRIAL_FRAMES))
    longest, _, shortest = lengths.tolist()
    if (lengths % 1).any() or not 0 < shortest < longest <= scores.shape[1]:
        raise ValueError(
            f"{network}: for inputs of {list(_TRIAL_FRAMES)} steps, forward gives "
            f"{scores.shape[1]} frames and the lengths {lengths.tolist()}, which must count each "
            "item's frames"
        )
    return (_TRIAL_FRAMES[0] - _TRIAL_FRAMES[-1]) / (longest - shortest)
