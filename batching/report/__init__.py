"""Comparing strategies on a corpus: a table, JSON, a web page and plots."""

from .build import compare
from .comparison import Comparison
from .row import Row

__all__ = ["Comparison", "Row", "compare"]
