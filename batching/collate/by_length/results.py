"""Joining what the groups' calls return into what one call on the whole batch would."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import MutableMapping
from typing import Any

from .arrays import Arrays
from .groups import Group


class AmbiguousResult(Exception):
    """The groups are all of one size, and a result has that size on two axes."""


class Joiner:
    """Joins the groups' results, and refuses any without one row for each item.

    A single group's result is checked likewise, so that a refusal does not depend on the batch.
    """

    def __init__(self, arrays: Arrays, groups: list[Group]) -> None:
        self._arrays = arrays
        self._rows = [group.rows for group in groups]
        self._counts = [len(rows) for rows in self._rows]

    def join(self, values: list[Any], name: str = "output") -> Any:
        """One value from what it is in each group."""
        first = values[0]
        if len(set(map(type, values))) > 1:
            raise _varying_form(name)
        if first is None:
            return None
        if self._arrays.is_array(first):
            return self._join_arrays(values, name)
        if isinstance(first, MutableMapping):  # also the outputs of Transformers' models
            return self._join_mappings(values, name)
        if dataclasses.is_dataclass(first):
            return self._join_dataclasses(values, name)
        if isinstance(first, list) and self._lists_the_items(values):
            return self._join_lists_of_items(values)
        if isinstance(first, tuple | list):
            return self._join_tuples(values, name)
        raise _not_by_item(f"{name} is of type {type(first).__name__}")

    def _join_arrays(self, parts: list[Any], name: str) -> Any:
        shapes = [tuple(part.shape) for part in parts]
        for shape, count in zip(shapes, self._counts, strict=True):
            if shape[:1] != (count,):
                raise _not_by_item(f"{name} has shape {shape} for a group of {count} items")
        if len(parts) == 1:
            return parts[0]
        if len(set(map(len, shapes))) > 1:
            raise _varying_form(name)
        if len(set(shapes)) == 1 and self._counts[0] in shapes[0][1:]:
            raise AmbiguousResult  # such as an LSTM's state, which has its layers first
        largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
        return self._arrays.join(parts, self._rows, (sum(self._counts), *largest[1:]))

    def _join_mappings(self, values: list[Any], name: str) -> Any:
        if any(value.keys() != values[0].keys() for value in values):
            raise _varying_form(name)
        joined = copy.copy(values[0])
        for key in values[0]:
            joined[key] = self.join([value[key] for value in values], f"{name}[{key!r}]")
        return joined

    def _join_dataclasses(self, values: list[Any], name: str) -> Any:
        joined = copy.copy(values[0])
        for field in dataclasses.fields(joined):
            parts = [getattr(value, field.name) for value in values]
            # A frozen dataclass refuses setattr.
            object.__setattr__(joined, field.name, self.join(parts, f"{name}.{field.name}"))
        return joined

    def _join_tuples(self, values: list[Any], name: str) -> Any:
        if len(set(map(len, values))) > 1:
            raise _varying_form(name)
        fields = enumerate(zip(*values, strict=True))
        joined = [self.join(list(parts), f"{name}[{place}]") for place, parts in fields]
        return getattr(values[0], "_make", type(values[0]))(joined)

    def _lists_the_items(self, lists: list[Any]) -> bool:
        """Whether each list has an entry for each item, and not, say, for each layer."""
        if list(map(len, lists)) != self._counts:
            return False
        groups_are_alike = len(lists) > 1 and len(set(self._counts)) == 1
        if groups_are_alike and not all(isinstance(entry, str) for entry in lists[0]):
            raise AmbiguousResult
        return True

    def _join_lists_of_items(self, lists: list[Any]) -> list[Any]:
        joined = [None] * sum(self._counts)
        for rows, entries in zip(self._rows, lists, strict=True):
            for row, entry in zip(rows.tolist(), entries, strict=True):
                joined[row] = entry
        return joined


def _not_by_item(found: str) -> ValueError:
    return ValueError(
        f"{found}, but run_by_length can only join results that have one row for each item, with "
        "the items first. A mean loss would be each group's: return each item's loss, or take the "
        "loss outside. Leave out a cache, as with use_cache=False, and transpose a state"
    )


def _varying_form(name: str) -> ValueError:
    return ValueError(
        f"{name} has another form in each group, so run_by_length cannot join it: return the same "
        "fields and axes for any number of items, and do not squeeze the items' axis"
    )
