"""Measuring batches, ours or anyone's."""

from .live import PaddingMeter
from .measurement import Measurement
from .offline import measure

__all__ = ["Measurement", "PaddingMeter", "measure"]
