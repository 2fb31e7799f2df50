"""What we use of torchdata beyond its documented interface. A test checks each name."""

from __future__ import annotations

from typing import Any

from ...stream.sources.base import is_a


def resumes_after_its_end(loader: Any) -> bool:
    """Whether it is torchdata's, with a state from after a pass, and so would begin a new one."""
    if not is_a(loader, "torchdata.stateful_dataloader", "StatefulDataLoader"):
        return False
    loaded = loader.next_iter_state
    if loader._initial_iter_for_state_dict:  # asking for a state has used it
        loaded = loader.state_dict()
    return bool(loaded and loaded["_iterator_finished"])


def use_up_state(loader: Any) -> None:
    """Leave torchdata's loader as if it had just finished the pass of its loaded state."""
    loader.state_dict()
    loader._initial_iter_for_state_dict = False
