"""From lengths to batches. One epoch passes through these files, in this order:

``options.py`` -> ``selection.py`` -> ``batches_first.py`` -> ``scheduler.py`` -> ``sampler.py``

``cost.py`` says what a batch may hold and what it costs. Other packages reach a sampler's
insides through ``internal.py`` alone.
"""

from collections.abc import Callable

# Each is called with the stack frame that starts a pass, and the sampler's ``world_size``.
pass_checks: list[Callable[..., None]] = []
