"""The one stateful class: it turns plans into what data loaders iterate."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict, TypeVar

import numpy as np

from . import state as states
from .arrays import Floats
from .checks import as_lengths, check_bool, check_count, check_int
from .guard import check_drawer
from .limits import Budget, Limits, columns
from .plan import Plan
from .planner import Epoch, Layout, Planner, Setup
from .select import Selector
from .shard import Steps
from .state import Position
from .strategy import Strategy

Self = TypeVar("Self", bound="BatchSampler")
Budgets = float | Budget | Sequence[float | Budget | None] | None


class Options(TypedDict, total=False):
    """The keywords that every sampler takes."""

    batch_size: int | None
    budget: Budgets
    seed: int
    drop_last: bool
    rank: int
    world_size: int
    using: Iterable[Selector | Steps]


class _Unset(int):
    """The default ``world_size``: 1, but nobody chose that."""


_ONE = _Unset(1)


@dataclass
class _Pass:
    start: Position
    drawn: int = 0
    finished: bool = False


class BatchSampler:
    """What all samplers share. Build one of its subclasses, or call `batching.create`.

    Args:
        lengths: One length an item, in any unit; or one row of lengths an item.
        batch_size: The most items in a batch.
        budget: The most that items times the longest item may be, or a `Budget`; with rows of
            lengths, one of these or ``None`` for each column. Give this, ``batch_size`` or both.
        seed: Picks the sequence of epochs. All ranks need the same.
        drop_last: Leave out a few random items each epoch, so that every batch is full.
        rank: Which share of the batches this process takes.
        world_size: The number of such shares.
        using: Pieces for rarer needs: `Steps`, `Keep`, `Mix`, `SubEpochs`, `Groups`.
    """

    def __init__(
        self,
        lengths: Any,
        strategy: Strategy,
        /,
        *,
        batch_size: int | None = None,
        budget: Budgets = None,
        seed: int = 0,
        drop_last: bool = False,
        rank: int = 0,
        world_size: int = _ONE,
        using: Iterable[Selector | Steps] = (),
    ) -> None:
        lengths = as_lengths(lengths)
        selectors, steps = _sort_pieces(using)
        seed, drop_last = check_int("seed", seed, 0), check_bool("drop_last", drop_last)
        self._setup = Setup(lengths, strategy, seed, drop_last, selectors)
        limits = Limits.of(batch_size, budget, len(columns(lengths)))
        self._layout = Layout(limits, check_int("world_size", world_size), steps)
        self._rank, self._ranked = check_int("rank", rank, 0), not isinstance(world_size, _Unset)
        if rank >= world_size:
            raise ValueError(f"rank must be below world_size={world_size}, got {rank}")
        self._next = Position(0)
        self._pass: _Pass | None = None  # the latest, until another is selected
        self._previous: _Pass | None = None
        self._planned: tuple[Position, Epoch] | None = None
        if self.left_out and rank == 0:  # plans the first epoch, so that bad options fail here
            import logging

            message = "%s of %s items are left out of every epoch"
            logging.getLogger("batching").warning(message, self.left_out, len(lengths))

    @property
    def lengths(self) -> Floats:
        """The lengths, as a read-only float64 array."""
        return self._setup.lengths

    @property
    def rank(self) -> int:
        """Which share of the batches this sampler yields."""
        return self._rank

    @property
    def world_size(self) -> int:
        """The number of ranks."""
        return self._layout.world_size

    @property
    def epoch(self) -> int:
        """The epoch that the next pass takes."""
        return self._next.epoch

    @property
    def spec(self) -> str:
        """The strategy as `create` takes it, with the defaults that were derived from the data."""
        specs = {strategy.spec for strategy in self._planner.strategies.values()}
        return specs.pop() if len(specs) == 1 else self._setup.strategy.spec

    @property
    def left_out(self) -> int:
        """The number of items that no epoch draws, because of `Keep` or a `Mix` weight of 0."""
        eligible = self._planner.slots.eligible
        return 0 if eligible is None else len(self.lengths) - len(eligible)

    def __len__(self) -> int:
        return self._planner.count // self.world_size

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so nothing moves until a batch is drawn: loaders make spare iterators.
        check_drawer(sys._getframe(1), self.world_size, chosen=self._ranked)
        plan = self.upcoming()
        self._pass = self._previous = current = _Pass(self._next)
        self._next, self._planned = Position(self.epoch + 1), None
        for current.drawn, batch in enumerate(plan, 1):
            yield batch
        current.finished = True

    def plan(self, epoch: int = 0, *, all_ranks: bool = False) -> Plan:
        """This rank's batches in ``epoch``; with ``all_ranks`` everyone's, step by step."""
        return self._share(Position(check_int("epoch", epoch, 0)), all_ranks)

    def upcoming(self, *, all_ranks: bool = False) -> Plan:
        """The batches that the next pass yields: after a resume, the rest of its epoch."""
        return self._share(self._next, all_ranks)

    def set_epoch(self, epoch: int) -> None:
        """Select the epoch of the next pass. A position loaded for that epoch stays."""
        if check_int("epoch", epoch, 0) != self.epoch:
            self._next = Position(int(epoch))
        self._pass = None

    def seek(self, epoch: int, consumed: int) -> None:
        """Start the next pass after ``consumed`` batches of ``epoch``, with no state to check."""
        self._move(Position(check_int("epoch", epoch, 0), check_int("consumed", consumed, 0)))

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """Where the run stands, as a small JSON dict that is the same on every rank.

        ``consumed`` is the number of batches trained on in this pass. The default, those drawn,
        is too high where a loader's workers draw ahead.
        """
        current, position = self._pass, self._next
        if consumed is None:
            consumed = current.drawn if current and not current.finished else 0
            current = current if consumed else None
        elif check_int("consumed", consumed, 0):
            current = self._previous
            if consumed > (drawn := current.drawn if current else 0):
                raise ValueError(f"consumed is {consumed}, but this pass has drawn {drawn} batches")
        if current:
            position = replace(current.start, consumed=current.start.consumed + int(consumed))
        return states.save(self._identity, self._layout, position)

    def load_state_dict(self, state: Mapping[str, Any], *, new_limits: bool = False) -> None:
        """Make the next pass continue where `state_dict` was called.

        On another number of ranks, the epoch's remaining items are batched anew. With
        ``new_limits`` the same goes for another ``budget``, ``batch_size`` or `Steps`.
        """
        self._move(states.load(state, self._setup, self._identity, self._layout, new_limits))

    def loss_weights(self, counts: Any = None) -> Floats:
        """For each `upcoming` batch, the factor for its mean loss.

        With these, gradients averaged over ranks and accumulation steps equal those of one
        large batch. If the loss is a mean over tokens or frames, give each item's ``counts``.
        """
        plan = self._share(replace(self._next, consumed=0), all_ranks=True)
        sizes: Any = plan.sizes
        if counts is not None:
            counts = as_lengths(counts)
            check_count("counts", counts, len(self.lengths))
            sizes = plan.reduce(np.add, counts)
        steps = sizes.reshape(-1, self._layout.multiple)
        means = steps.mean(axis=1, keepdims=True)
        weights = np.divide(steps, means, out=np.zeros(steps.shape), where=means > 0)
        return weights.reshape(-1, self.world_size)[self._next.consumed :, self.rank]

    def worst_batches(self, epoch: int = 0) -> list[list[int]]:
        """The batches likeliest to run out of memory on any rank, to try before training.

        For each column, the costliest and the one with the longest item; then the fullest.
        """
        plan, worst = self.plan(epoch, all_ranks=True), []
        for column in range(len(columns(self.lengths))):
            costs, longest = self._layout.limits.costs(self.lengths, plan, column)
            worst += [costs.argmax(), np.lexsort((costs, longest))[-1]]
        worst.append(np.lexsort((costs, plan.sizes))[-1])
        return [plan[int(number)] for number in dict.fromkeys(worst)]

    def replace(self: Self, **options: Any) -> Self:
        """A new sampler, at its start, with some of the options of `BatchSampler` changed."""
        other = object.__new__(type(self))
        options = {**self._options(), **options}
        BatchSampler.__init__(other, self.lengths, self._setup.strategy, **options)
        return other

    def __repr__(self) -> str:
        defaults = BatchSampler.__init__.__kwdefaults__ or {}
        common = {key: value for key, value in self._options().items() if value != defaults[key]}
        options = {**self._setup.strategy.options(), **common}
        arguments = "".join(f", {key}={value!r}" for key, value in options.items())
        return f"{type(self).__name__}(lengths{arguments})"

    def __getstate__(self) -> dict[str, Any]:
        # Plans are large and follow from the rest. A copy must not share the running pass.
        kept = {key: value for key, value in vars(self).items() if key != "_planner"}
        return (
            kept
            | {key: copy.copy(kept[key]) for key in ("_pass", "_previous")}
            | {"_planned": None}
        )

    def _options(self) -> dict[str, Any]:
        setup, layout = self._setup, self._layout
        budgets = [b.limit if b and b == Budget(b.limit) else b for b in layout.limits.budgets]
        return {
            "batch_size": layout.limits.batch_size,
            "budget": None if not any(budgets) else tuple(budgets) if budgets[1:] else budgets[0],
            "seed": setup.seed,
            "drop_last": setup.drop_last,
            "rank": self.rank,
            "world_size": self.world_size if self._ranked else _ONE,
            "using": (*setup.selectors, *([] if layout.steps == Steps() else [layout.steps])),
        }

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._setup, self._layout)

    @cached_property
    def _identity(self) -> dict[str, Any]:
        return states.identify(self._setup)

    def _move(self, position: Position) -> None:
        # An impossible position fails here, not mid-run.
        _checked(position.consumed, self._epoch_at(position), self._layout)
        self._next, self._pass, self._previous = position, None, None

    def _epoch_at(self, position: Position) -> Epoch:
        start = replace(position, consumed=0)
        if not self._planned or self._planned[0] != start:
            self._planned = None  # frees its memory first
            self._planned = start, self._replay(start)
        return self._planned[1]

    def _share(self, position: Position, all_ranks: bool) -> Plan:
        epoch = self._epoch_at(position)
        done = _checked(position.consumed, epoch, self._layout)
        return epoch.take(
            slice(done, None) if all_ranks else slice(done + self.rank, None, self.world_size)
        )

    def _replay(self, position: Position) -> Epoch:
        """The batches under the present layout, after those of the epoch's earlier legs."""
        planners = [*(Planner(self._setup, old) for old, _ in position.earlier), self._planner]
        epoch = planners[0].epoch(position.epoch)
        for leg, (layout, consumed) in enumerate(position.earlier, 1):
            left = epoch.take(slice(_checked(consumed, epoch, layout), None))
            epoch = planners[leg].rest(position.epoch, leg, np.sort(left.indices))
        return epoch


def _checked(consumed: int, epoch: Epoch, layout: Layout) -> int:
    """The number of batches that all ranks together have consumed."""
    if consumed > (steps := len(epoch.batches) // layout.world_size):
        raise ValueError(f"consumed is {consumed}, but the epoch has {steps} batches a rank")
    return consumed * layout.world_size


def _sort_pieces(using: Iterable[Selector | Steps]) -> tuple[tuple[Selector, ...], Steps]:
    pieces = list(using) if isinstance(using, Iterable) else [using]
    kinds = [type(piece) for piece in pieces]
    for piece in pieces:
        if not isinstance(piece, Selector | Steps):
            raise TypeError(f"using takes Steps, Keep, Mix, SubEpochs and Groups, got {piece!r}")
        if kinds.count(type(piece)) > 1:
            raise ValueError(f"using has {type(piece).__name__} twice: combine them into one")
    selectors = sorted((p for p in pieces if isinstance(p, Selector)), key=lambda p: p.stage)
    return tuple(selectors), next((p for p in pieces if isinstance(p, Steps)), Steps())
