"""The oldest release of each trainer that its adapter works with."""

from __future__ import annotations

import re
import sys

# The extras in pyproject.toml and constraints-oldest.txt have the same numbers.
OLDEST = {"torch": (2, 4), "accelerate": (1, 6), "lightning": (2, 4), "transformers": (4, 57)}


def version_of(package: str) -> tuple[int, ...]:
    """The major and minor version of an imported package."""
    return tuple(map(int, re.findall(r"\d+", sys.modules[package].__version__)[:2]))


def require(*packages: str) -> None:
    """Refuse a release that is too old now, rather than let it fail when a run resumes."""
    for package in packages:
        oldest = OLDEST[package.removeprefix("pytorch_")]
        if version_of(package) < oldest:
            needed, found = ".".join(map(str, oldest)), sys.modules[package].__version__
            raise ImportError(
                f"this adapter needs {package} {needed} or later, but {found} is installed: "
                f'pip install "{package}>={needed}"'
            )
