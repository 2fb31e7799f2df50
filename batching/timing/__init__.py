"""Where an epoch's seconds go, and what they would be otherwise. Needs NumPy alone."""

from .stalls import StallMeter, TimeSplit

__all__ = ["StallMeter", "TimeSplit"]
