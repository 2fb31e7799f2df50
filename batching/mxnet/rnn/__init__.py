"""`run_rnn` for Gluon's layers.

``run.py`` checks the call, and chooses between ``rows.py``, ``segments.py`` and the layer itself.
"""

from .run import run_rnn

__all__ = ["run_rnn"]
