"""An error from loading an item: naming the item in it, and bringing it back from a worker."""

from __future__ import annotations

import pickle
import traceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

# Where errors keep the text that they print, if not in their first argument.
_TEXTS = ("strerror", "reason", "message", "msg", "prefix")


class WorkerTraceback(Exception):
    """Where an error arose in another process. A traceback itself cannot be pickled."""


@dataclass
class Fault:
    """An error as a value. One that a worker raised would lose its attributes or its type."""

    error: Exception

    @classmethod
    def of(cls, error: Exception, what: str) -> Fault:
        """``error``, which now says ``what`` could not be loaded, such as "item 13"."""
        place = f"cannot load {what}"
        if isinstance(error, StopIteration):  # a loop would take it for the epoch's end
            cause = error
            error = RuntimeError(f"{place}: loading it raised StopIteration")
            error.__cause__ = cause
        elif place not in str(error) and not _put_in_front(error, place):
            error.__notes__ = [*getattr(error, "__notes__", ()), place]
        return cls(error)

    def take(self) -> Exception:
        """The error, to be raised. Held here too, it would keep a pass's workers from ending."""
        return vars(self).pop("error")

    def release_frames(self) -> None:
        """Let go of the data that the error's traceback holds, before the error is kept."""
        traceback.clear_frames(self.error.__traceback__)

    def __reduce__(self) -> tuple[Any, ...]:
        text = "".join(traceback.format_exception(self.error))
        return _arrive, (_as_bytes(self.error), text)


def describe(error: Exception) -> str:
    """An error's type and message, on one line."""
    return " ".join("".join(traceback.format_exception_only(error)).split())


def _put_in_front(error: Exception, place: str) -> bool:
    """Start the error's message with ``place``, and tell whether that could be done."""
    for name in _TEXTS:
        text = getattr(error, name, None)
        if isinstance(text, str) and _shows(error, name, f"{place}: {text}", place):
            # Pickling builds an error anew from its arguments.
            error.args = tuple(f"{place}: {text}" if a is text else a for a in error.args)
            return True
    if not error.args:
        return _shows(error, "args", (place,), place)
    first, *rest = error.args
    return isinstance(first, str) and _shows(error, "args", (f"{place}: {first}", *rest), place)


def _shows(error: Exception, name: str, value: Any, place: str) -> bool:
    """Set an attribute, and keep it only if the message then has ``place``."""
    before = getattr(error, name)
    with suppress(AttributeError):  # it may be read-only
        setattr(error, name, value)
        if place in str(error):
            return True
        setattr(error, name, before)
    return False


def _as_bytes(error: Exception) -> bytes:
    """The first of these forms of the error that comes back from a pickle with its message."""
    forms = [error, _WithoutInit(error, vars(error)), _WithoutInit(error, {})]
    for form in forms:
        with suppress(Exception):
            pickled = pickle.dumps(form)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
    return pickle.dumps(RuntimeError(describe(error)))


@dataclass
class _WithoutInit:
    """Pickles an error whose constructor takes other arguments than it keeps."""

    error: Exception
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        texts = {name: getattr(self.error, name, None) for name in (*_TEXTS, "errno", "filename")}
        kept = {name: text for name, text in texts.items() if isinstance(text, str | int)}
        return _rebuild, (type(self.error), self.error.args, self.attributes | kept)


def _rebuild(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


def _arrive(pickled: bytes, text: str) -> Fault:
    error = pickle.loads(pickled)
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return Fault(error)
