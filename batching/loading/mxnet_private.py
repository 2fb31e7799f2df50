"""What we use of MXNet beyond its documented interface. A test checks each name.

It lies outside `batching.mxnet` because the timing tools need it too, and must not import MXNet.
"""

from __future__ import annotations

from typing import Any, NamedTuple

# What calling a recurrent layer goes through.
LAYER_METHODS = ("__call__", "forward", "hybrid_forward", "_forward_kernel")
# Where a DataLoader keeps what PyTorch's has under the same names without the underscore.
LOADER_BATCH_SAMPLER = "_batch_sampler"
LOADER_WORKERS = "_num_workers"


class Layer(NamedTuple):
    """How one of Gluon's recurrent layers was built."""

    mode: str
    layout: str
    layers: int
    directions: int
    gates: int
    hidden_size: int
    projection_size: int | None
    dropout: float
    clip_min: float | None
    clip_max: float | None
    clip_nan: bool
    takes_lengths: bool
    has_hooks: bool


def describe(rnn: Any) -> Layer:
    """The options of a ``gluon.rnn.LSTM``, ``GRU`` or ``RNN``."""
    return Layer(
        mode=rnn._mode,
        layout=rnn._layout,
        layers=rnn._num_layers,
        directions=rnn._dir,
        gates=rnn._gates,
        hidden_size=rnn._hidden_size,
        projection_size=rnn._projection_size,
        dropout=rnn._dropout,
        clip_min=rnn._lstm_state_clip_min,
        clip_max=rnn._lstm_state_clip_max,
        clip_nan=rnn._lstm_state_clip_nan,
        takes_lengths=rnn._use_sequence_length,
        has_hooks=bool(rnn._forward_hooks or rnn._forward_pre_hooks),
    )
