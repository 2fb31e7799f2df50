"""Packed rows for causal language models.

``collate.py`` makes them, also out of what a collator has padded. ``trial.py`` finds out whether a
model keeps their items apart, and ``positions.py`` whether it places them rightly. ``choice.py``
decides what a trainer gets, or refuses it. ``first_batch.py`` makes up for a trial that could not
run before training.
"""

from .choice import check_packing, collator_for
from .collate import pack_collate
from .first_batch import FirstBatchTrial

__all__ = ["FirstBatchTrial", "check_packing", "collator_for", "pack_collate"]
