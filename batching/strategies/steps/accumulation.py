"""How many batches a step needs on each rank."""

from __future__ import annotations

from ...core.arrays import Floats
from ...core.checks import NotGiven, warn_user
from ...core.errors import Refusal, UnevenRanks
from ...core.selection import Selection
from . import worst as worst_step
from .splitter import Splitter

_NOTABLE = 1.5  # a piece that multiplies the accumulation by more than this gets a warning
_SORTING = "SortFirst puts all the longest items into one step, and every step has as many batches"


class Accumulation:
    """Finds the accumulation with which the worst step fits, and so every step.

    Args:
        splitter: Knows the limits and the ranks.
        selection: The items of each epoch.
        steps: The number of steps in an epoch.
        sizes: The sizes that a step can have.
    """

    def __init__(self, splitter: Splitter, selection: Selection, steps: int, sizes: range) -> None:
        self._splitter = splitter
        self._selection = selection
        self._steps = steps
        self._sizes = sizes
        self._ranks = splitter.ranks
        self._groups = len(selection.drawable.by_group())

    def settle(self, given: int, stratify: bool, sorts: bool) -> tuple[int, Floats]:
        """The accumulation to use, and the worst step."""
        worst = self._worst(banded=stratify and not sorts)
        least = self._least(worst)
        # What the sorted epochs cost, if there are any.
        unsorted = self._least(self._worst(banded=True)) if stratify and sorts else least
        blames_sorting = least > _NOTABLE * unsorted

        if not isinstance(given, NotGiven):
            self._check_filled(given)
            if given < least and not self._fits(worst, given):
                reason = f", because {_SORTING}" if blames_sorting else ""
                self._check_filled(least)  # or the advice would fail too
                raise Refusal(
                    f"accumulate={given} is too small: on {self._ranks} rank(s), a step of "
                    f"{self._sizes[-1]} items needs accumulate={least} to fit the limits and any "
                    f"groups{reason}",
                    "set that, or raise budget, batch_size or world_size",
                )
            return given, worst

        self._check_filled(least)
        if blames_sorting:
            warn_user(
                f"StepBatchSampler takes accumulate={least} in every epoch, where {unsorted} would "
                f"do without SortFirst: {_SORTING}. Leave the longest items out with "
                "Keep(max_length=...), or use SortFirst with AutoBatchSampler"
            )
        return self._default(least), worst

    def _default(self, least: int) -> int:
        """The accumulation where none is given.

        With shared slots it goes by a cruder worst step. Trainers' checkpoints count batches, so
        lowering it would move their position; the warning leaves that choice to the user.
        """
        if not worst_step.has_shared_slots(self._selection.slots):
            return least
        cautious = self._least(self._worst(banded=False))
        if cautious * self._ranks > self._sizes[0]:
            return least
        if cautious > _NOTABLE * least:
            warn_user(
                f"StepBatchSampler takes accumulate={cautious} by default, because with Mix or "
                "SubEpochs the sizes of the Groups vary, and it then allows for a step of only the "
                f"longest items: pass accumulate={least}, which is enough for every step"
            )
        return cautious

    def _worst(self, banded: bool) -> Floats:
        size = self._sizes[-1]
        if not banded:
            return self._splitter.bounds_for(worst_step.upper_bounds(self._selection.slots, size))
        fewest = self._selection.fewest
        if self._selection.items.drop_last:
            fewest = self._steps * size
        lengths = worst_step.stratified_upper_bounds(self._selection, size, self._steps, fewest)
        return self._splitter.bounds_for(lengths)

    def _least(self, worst: Floats) -> int:
        """The least accumulation under which ``worst`` fits."""
        # Each further group may end a batch early. One item a batch always fits.
        batches = min(self._splitter.fewest_batches(worst) + self._groups - 1, self._sizes[-1])
        rounds = -(-batches // self._ranks)
        while rounds > 1 and self._fits(worst, rounds - 1):
            rounds -= 1
        return rounds

    def _fits(self, worst: Floats, rounds: int) -> bool:
        """Whether a search finds a split. Unpadded batches may pack more tightly than in order."""
        if self._groups > 1 or rounds * self._ranks > self._sizes[0]:
            return False
        return all(self._splitter.fits(worst[:size], rounds) for size in self._sizes)

    def _check_filled(self, rounds: int) -> None:
        if rounds * self._ranks > self._sizes[0]:
            raise UnevenRanks(
                f"no plan gives every rank the same number of batches: a step of {self._sizes[0]} "
                f"items cannot fill {rounds * self._ranks} batches (world_size={self._ranks} with "
                f"accumulate={rounds})"
            )
