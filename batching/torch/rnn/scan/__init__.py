"""The scan: an LSTM or a GRU over packed frames, with a backward pass of our own.

On a CPU, autograd makes the stock layer slow on a ``PackedSequence``: it records a dozen operations
for each time step, and each step's backward pass fills a gradient of the whole input's size. Here
only what depends on the step before stays in the loop. All else is done once for all frames.

Each item is mirrored within its own length for the reverse direction. Both directions then have
the same batch sizes, and share every operation: arrays are (directions, frames, units). There is no
padding, and nothing sums over items but the gradients of the weights.

``layer.py`` joins a layer to autograd. ``lstm.py`` and ``gru.py`` have the loops over time,
``steps.py`` what those share, and ``products.py`` the matrix products over all frames.
"""

from .layer import run_scan

__all__ = ["run_scan"]
