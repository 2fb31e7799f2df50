"""`run_by_length` for Gluon."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

from ..collate.by_length.callables import modules_behind
from ..collate.by_length.run import batch_norm_refusal, run_in_groups
from ..core.arrays import Indices


def run_by_length(
    module: Callable[..., Any],
    inputs: Any,
    lengths: Any,
    *per_item: Any,
    call_cost: float | None = None,
    pad_to_multiple: int = 1,
    per_group_batch_norm: bool = False,
) -> Any:
    """Give ``module(inputs, lengths, *per_item)``, without computing most of the padding.

    The twin of `batching.torch.run_by_length`, for a Gluon block or a function of NDArrays. Call it
    from a block that is not hybridized; ``module`` itself may be.
    """
    if isinstance(inputs, mx.sym.Symbol):
        raise TypeError(
            "run_by_length needs the lengths' values, so call it from a Block that is not "
            "hybridized; the module that it runs may be"
        )
    if autograd.is_training() and not per_group_batch_norm:
        for block in modules_behind(module, gluon.Block):
            block.apply(_refuse_batch_norm)
    return run_in_groups(_NDArrays(), module, inputs, lengths, per_item, call_cost, pad_to_multiple)


def _refuse_batch_norm(block: Any) -> None:
    # Gluon's kinds of batch normalisation have no public base class, nor attributes for options.
    if hasattr(block, "running_mean") and "use_global_stats=True" not in repr(block):
        raise batch_norm_refusal(f"the block {block.name!r}")


class _NDArrays:
    """The `Arrays` of MXNet, for its classic arrays and those of ``mxnet.numpy``."""

    def is_array(self, value: Any) -> bool:
        return isinstance(value, nd.NDArray)

    def is_on_cpu(self, array: Any) -> bool:
        return bool(array.as_nd_ndarray().context.device_type.startswith("cpu"))

    def is_constant_beyond(self, array: Any, lengths: Indices) -> bool:
        padding = array.asnumpy()[np.arange(array.shape[1]) >= lengths[:, None]]
        return bool(np.isclose(padding, padding[:1], rtol=0, atol=0, equal_nan=True).all())

    def split(self, array: Any, rows: Sequence[Indices], widths: Sequence[int] | None) -> list[Any]:
        parts = [_take(_classic(array), each) for each in rows]
        if widths is not None:
            pairs = zip(parts, widths, strict=True)
            parts = [nd.slice_axis(part, axis=1, begin=0, end=width) for part, width in pairs]
        return [_like(array, part) for part in parts]

    def join(self, parts: Sequence[Any], rows: Sequence[Indices], shape: tuple[int, ...]) -> Any:
        stacked = nd.concat(*(_padded(_classic(part), shape) for part in parts), dim=0)
        return _like(parts[0], _take(stacked, np.concatenate(rows).argsort()))


def _take(array: Any, rows: Indices) -> Any:
    return nd.take(array, nd.array(rows, array.context, "int32"))


def _padded(part: Any, shape: tuple[int, ...]) -> Any:
    """The part with zeros at the end of every axis but the first, up to ``shape``."""
    for axis in range(1, len(shape)):
        if missing := shape[axis] - part.shape[axis]:
            filling = (*part.shape[:axis], missing, *part.shape[axis + 1 :])
            part = nd.concat(part, nd.zeros(filling, part.context, part.dtype), dim=axis)
    return part


def _classic(array: Any) -> Any:
    """The array as the operators of ``nd`` take it, which is never as booleans."""
    array = array.as_nd_ndarray()
    return array.astype("uint8") if array.dtype == np.bool_ else array


def _like(original: Any, array: Any) -> Any:
    array = array.astype(original.dtype, copy=False)
    return array.as_np_ndarray() if isinstance(original, mx.np.ndarray) else array
