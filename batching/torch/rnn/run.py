"""`run_rnn`: checks a call, takes one of the paths, and gives the outputs the inputs' form."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ...collate.frames import Frames, check_features, frames_of
from ...core.arrays import offsets_of
from .. import private
from . import fused, paths, stock
from .kernel import run_kernel_packed

_log = logging.getLogger("batching.rnn")


def run_rnn(
    rnn: nn.Module,
    inputs: Tensor | PackedSequence,
    lengths: Any = None,
    *,
    return_state: bool = False,
) -> Any:
    """Run a recurrent layer over each item of a batch alone, at about the cost of no padding.

    It takes the place of ``pack_padded_sequence``, the layer and ``pad_packed_sequence``, with the
    same outputs and gradients. An ``nn.LSTM`` or ``nn.GRU`` runs on the items laid end to end.
    Other layers, and those with hooks or a ``forward`` of their own, get a ``PackedSequence``. The
    logger ``batching.rnn`` tells at level ``DEBUG`` which path each call took, and why.

    Args:
        rnn: Your layer. Its own parameters are used, and every item starts from the zero state.
        inputs: A batch that is padded on the right, in the layer's own layout. Or a
            ``PackedSequence``. Or rows from `pack_collate`, which always have time second.
        lengths: Each item's number of frames, on any device; 0 is allowed. For rows, their
            ``packing``. If a strided layer has shortened the rows, an item has its length divided
            by the stride, rounded down, as in `unpack`.
        return_state: Return ``(outputs, state)``, with the layer's ``h_n`` or ``(h_n, c_n)`` for
            each item.

    Returns:
        The outputs, in the form and shape of ``inputs``, with zeros for padding.

    >>> lstm = nn.LSTM(2, 3, batch_first=True, bidirectional=True)
    >>> batch = torch.randn(2, 5, 2)
    >>> outputs = run_rnn(lstm, batch, [5, 2])
    >>> torch.allclose(outputs[1, :2], lstm(batch[1, :2])[0], atol=1e-6)
    True
    """
    outputs, state = _run(rnn, inputs, lengths, return_state)
    return (outputs, state) if return_state else outputs


# The layout changes with every batch, so torch.compile would build a graph for each.
@private.never_compiled
def _run(rnn: nn.Module, inputs: Any, lengths: Any, return_state: bool) -> tuple[Any, Any]:
    layer = _checked_layer(rnn)
    is_packed = isinstance(inputs, PackedSequence)
    if is_packed and lengths is not None:
        raise TypeError("a PackedSequence knows its lengths, so leave them out")
    data = inputs.data if is_packed else inputs
    if not isinstance(data, Tensor):
        raise TypeError(f"inputs must be a tensor or a PackedSequence, got {type(inputs).__name__}")
    if torch.jit.is_tracing():
        return _run_traced(rnn, inputs, lengths, layer.batch_first)
    if torch.compiler.is_compiling():  # only torch.export gets in here
        raise RuntimeError(
            "torch.export cannot follow lengths that decide shapes, here or in a PackedSequence: "
            "use torch.onnx.export(..., dynamo=False) or torch.jit.trace"
        )

    # The kernel checks nothing itself, and can crash the process.
    check_features(data.shape, 2 if is_packed else 3, layer.input_size)
    doubt = paths.doubt_about(rnn)
    if not doubt:  # otherwise the layer checks, after its hooks have moved or cast anything
        _check_type(data, private.any_weight(rnn))
    data = _cast_for_autocast(layer, data)

    if is_packed:
        frames = _frames_of_packed(inputs)
    else:
        frames = frames_of(data.shape, lengths, layer.batch_first, "batch_first=True")
    flat = data.flatten(0, -2)

    if doubt:
        outputs, state = _run_slowly(rnn, doubt, flat, frames, return_state)
    elif paths.rows_pay(layer, flat, frames.lengths.tolist(), return_state):
        layout = paths.quickest_layout(layer, flat, frames.lengths)
        _log.debug("run_rnn took the fast path, in %d rows of %d frames", layout.rows, layout.width)
        outputs, state = fused.run_in_rows(layer, flat, frames, layout, return_state)
    else:
        _log.debug("run_rnn took the fast path without rows, which would not pay for this batch")
        run = partial(run_kernel_packed, layer)
        if is_packed:
            packed, state = run(PackedSequence(flat, inputs.batch_sizes))
            outputs = packed.data
            state = stock.unsorted(state, inputs.unsorted_indices)
        else:
            outputs, state = stock.run_packed(run, flat, frames, return_state)

    if is_packed:
        return inputs._replace(data=outputs), state
    return outputs.view(*data.shape[:2], outputs.shape[1]), state


def _run_slowly(
    rnn: nn.Module, doubt: str, inputs: Tensor, frames: Frames, return_state: bool
) -> tuple[Tensor, Any]:
    try:
        results = stock.run_packed(partial(stock.call_on_packed, rnn), inputs, frames, return_state)
    except (TypeError, AttributeError) as error:  # its own code takes the input for a tensor
        _log.debug("run_rnn took the slow path, item by item: %s, and raised %r", doubt, error)
        return stock.run_singly(rnn, inputs, frames, _checked_layer(rnn).batch_first)
    _log.debug("run_rnn took the slow path, with a PackedSequence: %s", doubt)
    return results


def _run_traced(rnn: nn.Module, inputs: Any, lengths: Any, batch_first: bool) -> tuple[Any, Any]:
    _log.debug("run_rnn took the slow path, with a PackedSequence: it is being traced")
    if isinstance(inputs, PackedSequence):
        return rnn(inputs)
    if not isinstance(lengths, Tensor):
        kind = "a packing" if isinstance(lengths, Mapping) else "these lengths"
        raise TypeError(
            f"a trace would keep {kind} as a constant: trace with a padded batch, and its lengths "
            "as a tensor"
        )
    return stock.run_traced(rnn, inputs, lengths, batch_first)


def _checked_layer(rnn: Any) -> Any:
    """The module that knows the layer's options: itself, or the one within a wrapper like DDP."""
    if isinstance(rnn, torch.jit.ScriptModule):
        raise TypeError("run_rnn cannot see into a scripted layer: give it the original one")
    if isinstance(rnn, nn.Module):
        if hasattr(rnn, "input_size") and hasattr(rnn, "batch_first"):
            return rnn
        if hasattr(rnn, "module"):
            return _checked_layer(rnn.module)
    raise TypeError(
        "rnn must be a recurrent layer with input_size and batch_first, such as nn.LSTM or nn.GRU; "
        f"got {type(rnn).__name__}"
    )


def _check_type(inputs: Tensor, weight: Tensor) -> None:
    alike = inputs.dtype == weight.dtype
    if not alike and inputs.is_floating_point() and torch.is_autocast_enabled(inputs.device.type):
        alike = torch.float64 not in (inputs.dtype, weight.dtype)  # autocast leaves that alone
    if not alike or inputs.device != weight.device:
        raise ValueError(
            f"inputs is {inputs.dtype} on {inputs.device}, but the layer's weights are "
            f"{weight.dtype} on {weight.device}"
        )


def _cast_for_autocast(layer: nn.Module, inputs: Tensor) -> Tensor:
    """For float32 inputs PyTorch picks oneDNN, even where that lacks autocast's type."""
    on_cpu = torch.is_autocast_enabled("cpu") and inputs.is_cpu
    if on_cpu and inputs.dtype != torch.float64 and paths.has_fused_cpu_kernel(layer):
        return inputs.to(torch.get_autocast_dtype("cpu"))
    return inputs


def _frames_of_packed(packed: PackedSequence) -> Frames:
    batch_sizes = packed.batch_sizes.numpy()
    falling = len(batch_sizes) and (np.diff(batch_sizes, append=1) <= 0).all()
    if not falling or batch_sizes.sum() != len(packed.data):
        raise ValueError(
            f"the PackedSequence has {len(packed.data)} frames, which its batch_sizes do not "
            "describe: make it with pack_padded_sequence or pack_sequence"
        )
    # Within a time step the frames go by the items' ranks, from the longest item down.
    ranks = np.arange(batch_sizes[0])
    if packed.unsorted_indices is not None:
        unsorted = packed.unsorted_indices.cpu().numpy()
        if not np.array_equal(np.sort(unsorted), ranks):
            raise ValueError(f"the PackedSequence's indices are no order of {len(ranks)} items")
        ranks = unsorted
    lengths = np.searchsorted(-batch_sizes, -ranks)
    return Frames(lengths, ranks, offsets_of(batch_sizes)[:-1], len(packed.data))
