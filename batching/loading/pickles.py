"""Opening loaders' pickles of version 1, whose attributes were laid out otherwise.

Such a loader is constructed anew from its arguments. Its position is in its sampler or stream, and
its meter starts over.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

_OUR_FIELDS = {
    *("indices", "group", "worker_init_fn", "_new_limits", "_counts", "_weights", "_meter"),
    *("_size_check", "_compared", "_uneven", "_upcoming", "_loaded", "_options", "_accumulate"),
    *("_count", "_warned", "_workers", "_start"),
}
_DATA_LOADER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
    "prefetch_factor",
    "persistent_workers",
)


def vars_of_a_subclass(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that constructing the loader anew would not bring back."""
    return {name: value for name, value in fields.items() if name not in _OUR_FIELDS}


def options_of(data_loader: Any) -> dict[str, Any]:
    """The options that a PyTorch ``DataLoader`` was built with, but for its batches'."""
    return {name: getattr(data_loader, name) for name in _DATA_LOADER_OPTIONS}
