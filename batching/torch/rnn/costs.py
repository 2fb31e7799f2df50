"""Estimates of each path's time on a CPU, good enough to choose between them.

The prices were fitted by ``python -m benchmarks.rnn_costs``, on one thread of an AMD EPYC. The
fit has few large batches, so the last price of rows in training comes from ``benchmarks.rnn``.
"""

from __future__ import annotations

from enum import Enum
from operator import mul
from typing import NamedTuple

from torch import nn

from ...collate.packed_order import PackedOrder, Segment


class Path(Enum):
    """The ways to run a plain LSTM or GRU, with their names in the log."""

    KERNEL = "the stock kernel"
    SCAN = "the scan"
    SEGMENTS = "segments"
    ROWS = "rows"


class Work(NamedTuple):
    """What one layer does in one direction. As a table of prices, the microseconds for each."""

    layers: float
    calls: float
    call_weights: float  # weights that are copied or reordered for a call
    steps: float
    step_weights: float  # recurrent weights that are read for a time step
    products: float  # multiplications by a weight
    units: float  # frames, times the units that are activated or moved
    fresh: float  # units in large arrays that are allocated and filled anew


# By path, and by whether a backward pass follows.
PRICES = {
    (Path.KERNEL, False): Work(55, 56, 0.00033, 12, 6.4e-05, 2.9e-05, 0.0073, 2.2e-07),
    (Path.KERNEL, True): Work(57, 190, 0.00056, 99, 0.00065, 8.3e-05, 0.018, 0.00065),
    (Path.SCAN, False): Work(280, 0, 0.0011, 18, 0.0001, 2.1e-05, 0.0092, 0),
    (Path.SCAN, True): Work(800, 0, 0.005, 43, 0.00022, 5.4e-05, 0.026, 0),
    (Path.SEGMENTS, False): Work(220, 98, 0.0011, 0.92, 3.8e-05, 9.4e-06, 0.0044, 0),
    (Path.SEGMENTS, True): Work(320, 370, 0.0028, 3, 4.8e-05, 2.8e-05, 0.015, 0),
    (Path.ROWS, False): Work(220, 120, 0.0015, 0.47, 3.1e-05, 8.5e-06, 0.0055, 0),
    (Path.ROWS, True): Work(370, 410, 0.0038, 1.9, 3.8e-05, 2.6e-05, 0.023, 0.018),
}
# The estimates are rough, so another path must promise this share of the stock kernel's time.
_CLEAR_GAIN = 0.7

# The share of their time that the kernels' products take in bfloat16. The scan stays in float32.
_HALF_PRODUCTS = 0.4
# For more units in one call, the fused kernel's workspace is too large for the allocator to reuse.
_REUSED_UNITS = 350_000
# A call of the fused kernel costs as much as this many frames, and as these further products.
_CALL_FRAMES = 50
_CALL_PRODUCTS = 8_000_000
# oneDNN builds a kernel for each new shape, so segments have few widths: 8, 12, 16, 24 and so on.
_WIDTH_BITS = 2


def estimate(path: Path, work: Work, prices: Work) -> float:
    """The microseconds of some work, with the stock kernel favoured."""
    time = sum(map(mul, work, prices))
    return time * _CLEAR_GAIN if path is Path.KERNEL else time


class Sizes(NamedTuple):
    """The sizes of a module's average layer, and how it is used."""

    directions: int
    units: int
    weights: int
    recurrent_weights: int
    backward: bool
    is_half: bool

    @classmethod
    def of(cls, rnn: nn.RNNBase, backward: bool = True, is_half: bool = False) -> Sizes:
        """The sizes of an LSTM or a GRU."""
        directions = 2 if rnn.bidirectional else 1
        gates = rnn.hidden_size * (4 if isinstance(rnn, nn.LSTM) else 3)
        outputs = rnn.proj_size or rnn.hidden_size
        inputs = (rnn.input_size + (rnn.num_layers - 1) * directions * outputs) // rnn.num_layers
        recurrent = gates * outputs + rnn.proj_size * rnn.hidden_size
        weights = gates * inputs + recurrent
        return cls(directions, rnn.hidden_size, weights, recurrent, backward, is_half)

    def segments(self, order: PackedOrder) -> list[Segment]:
        """The segments in which the fused kernel is quickest."""
        return order.segments(_CALL_FRAMES + _CALL_PRODUCTS / self.weights, _WIDTH_BITS)

    def time(self, path: Path, order: PackedOrder) -> float:
        """The estimated microseconds of one layer in one direction."""
        return estimate(path, self.work(path, order), PRICES[path, self.backward])

    def work(self, path: Path, order: PackedOrder) -> Work:
        """What one layer does in one direction on a path."""
        calls, steps, frames = 1, order.steps, order.frames
        # The scan's directions share each operation.
        share = 1 / self.directions if path is Path.SCAN else 1
        if path is Path.SEGMENTS:
            segments = self.segments(order)
            calls = len(segments)
            frames = sum(width * rows for width, rows in segments)
        elif path is Path.ROWS:  # as many as could be filled, without dealing the items
            frames += order.items
            steps = frames // max(1, frames // steps)
        products = frames * self.weights
        if self.is_half and path is not Path.SCAN:
            products *= _HALF_PRODUCTS
        units = frames * self.units
        fresh = 0
        if path is Path.KERNEL and not order.is_rectangular:
            fresh = steps * units  # each step's backward pass fills a whole gradient
        elif path is Path.ROWS and units > _REUSED_UNITS:
            fresh = units
        return Work(
            layers=1 / self.directions,
            calls=calls * share,
            call_weights=calls * self.weights,
            steps=steps * share,
            step_weights=steps * self.recurrent_weights,
            products=products,
            units=units,
            fresh=fresh,
        )
