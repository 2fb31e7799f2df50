"""Packed rows for causal language models.

``collate.py`` makes them, also out of what a collator has padded. ``trial.py`` finds out whether a
model keeps their items apart, and ``positions.py`` whether it places them rightly. ``choice.py``
decides what a trainer gets, or refuses it.
"""

from .choice import check_packing, collator_for, warn_of_packed_stream
from .collate import pack_collate

__all__ = ["check_packing", "collator_for", "pack_collate", "warn_of_packed_stream"]
