"""A loader's pickle holds its constructor's arguments, so its private parts are free to change."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from ..migrations import loader_pickles

_VERSION = 3
Constructor = TypeVar("Constructor", bound=Callable[..., None])


class _Call(NamedTuple):
    kind: type
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    attributes_made: set[str]


def remember_call(**when_unpickled: Any) -> Callable[[Constructor], Constructor]:
    """Decorate a loader's ``__init__``. The outermost decorated call is the one that is pickled.

    Args:
        when_unpickled: Options that replace the user's when the call is repeated.
    """

    def decorate(init: Constructor) -> Constructor:
        @wraps(init)
        def construct(self: Any, *arguments: Any, **options: Any) -> None:
            before = set(vars(self))
            init(self, *arguments, **options)
            kind = next(k for k in type(self).__mro__ if vars(k).get("__init__") is construct)
            made = {"_call", *vars(self)} - before
            self._call = _Call(kind, arguments, options | when_unpickled, made)

        return cast(Constructor, construct)

    return decorate


class PickledAsCall:
    """Unpickling repeats the constructor's call, when the loader is first used.

    No earlier time would do: a trainer refers back to its loader, and may still be empty.
    """

    _call: _Call

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if not arguments and not options:  # pickle looks up the classes in the state after this
            loader_pickles.add_old_classes()
        return super().__new__(cls)

    def _progress(self) -> dict[str, Any]:
        """What the loader has learnt since that call, apart from its sampler's position."""
        raise NotImplementedError

    def _restore_progress(self, progress: dict[str, Any]) -> None:
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        call = self._call
        return {
            "_version": _VERSION,
            "class": call.kind,
            "arguments": call.arguments,
            "options": call.options,
            "progress": self._progress(),
            "attributes": {k: v for k, v in vars(self).items() if k not in call.attributes_made},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        version = state.get("_version", 1)
        if version > _VERSION:
            raise ValueError("a newer release pickled this loader: upgrade sequence-batching")
        if version < _VERSION:
            loader_pickles.rebuild(self, state)
            return
        vars(self).update(state["attributes"], _unpickled=state)

    if not TYPE_CHECKING:  # or type checkers would accept any attribute

        def __getattr__(self, name: str) -> Any:
            if "_unpickled" in vars(self) and not name.startswith("__"):
                state = vars(self).pop("_unpickled")
                state["class"].__init__(self, *state["arguments"], **state["options"])
                self._restore_progress(state["progress"])
            return object.__getattribute__(self, name)
