"""``spread``: the strategy's batches, in an order in which the optimiser sees all lengths.

`spread_across_steps` fills each step from all bands of length; `spread_rounds` does the same with
whole rounds. Groups and machines each fill their steps alone, so `spread_over_time` comes later: it
orders the whole steps once all parts are joined.
"""

from .across_steps import spread_across_steps as spread_across_steps
from .across_steps import spread_rounds as spread_rounds
from .choice import choose_spread as choose_spread
from .over_time import spread_over_time as spread_over_time
