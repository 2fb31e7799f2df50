"""Finding out whether an item's output depends on its padding or its batch-mates.

``batches.py`` collates the items in several ways, ``trials.py`` calls the model on them, and
``model.py`` gives the verdict. ``sandbox.py`` makes calls repeatable and harmless, ``parts.py``
finds each item's part of an output, and ``comparison.py`` tells a difference from rounding.
``influence.py`` follows gradients instead, which the Transformers ``Trainer`` does for packed rows.
"""

from .model import check_model

__all__ = ["check_model"]
