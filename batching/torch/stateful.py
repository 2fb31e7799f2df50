"""The loader on top of torchdata's, for datasets that have a state of their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._adapters.feed import Upcoming
from .loader import Loader

_FORMAT = 1


class _Positioned(Upcoming):
    """Having these two methods stops torchdata from skipping batches a second time."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


class StatefulLoader(Loader):
    """A `Loader` around torchdata's ``StatefulDataLoader``.

    Its state also holds that of the dataset in each worker, which differs between ranks and
    needs the same ``num_workers`` on resuming. Takes the arguments of `Loader`.
    """

    _started, _upcoming_type = False, _Positioned
    _for_streams = Loader._for_streams  # it keeps the state of a source in each worker

    def _build(self, dataset: Any, options: dict[str, Any]) -> Any:
        from torchdata.stateful_dataloader import StatefulDataLoader

        self._restored: Any = None
        return StatefulDataLoader(dataset, batch_sampler=self._upcoming, **options)

    def __iter__(self) -> Iterator[Any]:
        for batch in super().__iter__():
            self._started = True
            yield batch

    def state_dict(self) -> dict[str, Any]:  # type: ignore[override]
        """The position after the latest batch, and torchdata's state."""
        # Asked too early, torchdata starts a pass, and then misses a later set_epoch.
        workers = self._loaded.state_dict() if self._started else self._restored
        return {"version": _FORMAT, "sampler": super().state_dict(), "torchdata": workers}

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called."""
        if state.get("version") != _FORMAT or "torchdata" not in state:
            raise ValueError(
                f"not a StatefulLoader state of version {_FORMAT}: it has version "
                f"{state.get('version')!r} and the keys {list(state)}"
            )
        super().load_state_dict(state["sampler"], new_limits=new_limits)
        self._started, self._restored = False, state["torchdata"]
        if self._restored:
            self._loaded.load_state_dict(self._restored)
