"""Running a recurrent layer over each item of a batch alone.

``run.py`` checks the call, and ``paths.py`` chooses between the rows of ``fused.py`` and the
``PackedSequence`` of ``stock.py``.
"""

from .run import run_rnn

__all__ = ["run_rnn"]
