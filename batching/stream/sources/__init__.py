"""What is known about the libraries that streams come from, one file each.

None imports its library: whoever holds one of its objects has done so.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .base import Source as Source
from .base import StatefulSource
from .datasets import HuggingFaceSource
from .lhotse import LhotseSource
from .webdataset import WebDatasetSource


def source_of(items: Iterable[Any]) -> Source:
    """``items`` with all that is known about its kind."""
    known = HuggingFaceSource, LhotseSource, WebDatasetSource
    return next((kind for kind in known if kind.recognises(items)), StatefulSource)(items)
