"""Where programs and pickles of the first release find `Budget` and the cost."""

from .cost import Budget as Budget
from .cost import Cost

Limits = Cost
