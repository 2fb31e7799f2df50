"""Finding out whether an item's output depends on its padding or its batch-mates.

``model.py`` has the trials, ``sandbox.py`` makes calls repeatable and harmless, ``outputs.py``
finds each item's part of an output, and ``rounding.py`` tells a difference from rounding.
``influence.py`` follows gradients instead, which the Transformers ``Trainer`` does for packed rows.
"""

from .model import check_model

__all__ = ["check_model"]
