"""Finding the items that made a collate function fail. A sound batch never comes here.

A collate function may change its items, so every attempt loads them anew.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from .bad_items import Fault, describe

_NAMED_ITEMS = 8  # of a batch that fails as a whole
Keys = dict[int, Any]  # by their places in the planned batch


class Items(Protocol):
    """The members of `Fetcher` that a retry works with."""

    def load_and_collate(self, keys: list[Any]) -> Any: ...
    def item(self, key: Any) -> Any: ...
    def name(self, key: Any) -> str: ...
    def sample(self, batch: list[Any]) -> list[Any]: ...


def blame(items: Items, keys: Keys, batch_error: Exception) -> Fault:
    """The fault of the item that made its batch fail, or else of the whole batch."""
    # Items in a list stay changed, and may now raise other errors than the batch did.
    errors = _errors_alone(items, keys)
    for place, error in errors.items():
        if type(error) is type(batch_error):
            return Fault.of(error, items.name(keys[place]))
    if len(errors) == 1:
        return Fault.of(batch_error, items.name(keys[min(errors)]))
    for place, error in _errors_in_company(items, keys).items():
        return Fault.of(error, items.name(keys[place]))
    return _fault_of_batch(items, keys, batch_error)


def collate_the_rest(items: Items, keys: Keys, bad: dict[int, Fault]) -> Any:
    """Add the items at fault to ``bad``, and collate the others.

    The result is ``None`` if no item is left, and a `Fault` if the others still fail.
    """
    left = {place: key for place, key in keys.items() if place not in bad}
    for find_errors in _errors_alone, _errors_in_company:
        for place, error in find_errors(items, left).items():
            bad[place] = Fault.of(error, items.name(left.pop(place)))
        if not left:
            return None
        try:
            return items.load_and_collate(list(left.values()))
        except Exception as error:
            failure = _fault_of_batch(items, left, error)
    return failure


def _errors_alone(items: Items, keys: Keys) -> dict[int, Exception]:
    """The errors of the items that cannot be collated even as a batch of one."""
    errors = {place: _error_of(items, key) for place, key in keys.items()}
    return {place: error for place, error in errors.items() if error is not None}


def _errors_in_company(items: Items, keys: Keys) -> dict[int, Exception]:
    """The errors of the items that are unlike the usual items, as a stereo clip among mono."""
    sample = items.sample(list(keys.values()))
    usual = next((key for key in sample if _fits_most(items, key, sample)), None)
    if usual is None:
        return {}
    errors: dict[int, Exception] = {}
    for place, key in keys.items():
        cause = _error_of(items, usual, key)
        # A pair may also fail for its size, but then one of its items fails when doubled.
        if cause is None or _error_of(items, key, key) or _error_of(items, usual, usual):
            continue
        own, others = _outline(items.item(key)), _outline(items.item(usual))
        reason = describe(cause) if own == others else f"it is {own}, where they are like {others}"
        errors[place] = ValueError(f"it cannot share a batch with the other items: {reason}")
        errors[place].__cause__ = cause
    return errors


def _fits_most(items: Items, key: Any, sample: list[Any]) -> bool:
    partners = [other for other in sample if _error_of(items, key, other) is None]
    return 2 * len(partners) > len(sample)


def _error_of(items: Items, *keys: Any) -> Exception | None:
    """The error of a batch of these items, if it has one."""
    try:
        items.load_and_collate(list(keys))
    except Exception as error:
        return error
    return None


def _fault_of_batch(items: Items, keys: Keys, error: Exception) -> Fault:
    names = ", ".join(map(items.name, list(keys.values())[:_NAMED_ITEMS]))
    if len(keys) > _NAMED_ITEMS:
        names += f" and {len(keys) - _NAMED_ITEMS} more"
    return Fault.of(error, f"the batch of {names}")


def _outline(item: Any) -> str:
    """An item's fields and shapes, for a message."""
    if hasattr(item, "shape"):
        return f"an array of shape {tuple(item.shape)}"
    if isinstance(item, Mapping):
        fields = ", ".join(f"{name!r}: {_outline(value)}" for name, value in item.items())
        return f"{{{fields}}}"
    if isinstance(item, tuple):
        return f"({', '.join(map(_outline, item))})"
    return type(item).__name__
