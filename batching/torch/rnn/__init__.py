"""Running a recurrent layer over each item of a batch alone.

``run.py`` and ``speed_up.py`` check a call, and put its frames in the order of a ``PackedSequence``
(``order.py``). ``paths.py`` then chooses between ``scan/``, ``rows.py`` and the stock kernel of
``kernel.py``. A layer that is not plain (``layers.py``) is called as it is, by ``stock.py``.
"""

from .run import run_rnn
from .speed_up import speed_up_rnns

__all__ = ["run_rnn", "speed_up_rnns"]
