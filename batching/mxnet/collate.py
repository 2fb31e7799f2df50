"""Padding items into NDArrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import mxnet as mx
from numpy.typing import NDArray

from ..collate.pack import Rows, pack
from ..collate.padding import Collator, Padding, PerField
from ..collate.reports import PAD_FUNCTIONS


class _NDArrays(Collator):
    def wrap(self, array: NDArray[Any]) -> Any:
        make = mx.np.array if mx.util.is_np_array() else mx.nd.array
        # MXNet has no int16, in which audio often comes.
        dtype = "int32" if array.dtype.name in ("int16", "uint16") else array.dtype
        return make(array, dtype=dtype, ctx=mx.cpu())


def pad_collate(
    items: Sequence[Any],
    *,
    pad_value: PerField = 0,
    pad_to_multiple: PerField = None,
    pad_side: PerField = "right",
    pad_axis: PerField = 0,
) -> tuple[Any, Any]:
    """Pad items along one axis, and return ``(batch, lengths)``. A ``batchify_fn``.

    The twin of `batching.torch.pad_collate`: it takes the same items and options, and gives
    NDArrays.
    """
    return _NDArrays()(items, Padding(pad_value, pad_to_multiple, pad_side, pad_axis))


PAD_FUNCTIONS.append(pad_collate)


def pack_collate(
    items: Sequence[Any],
    *,
    row_length: int | None = None,
    rows: int | Literal["auto"] | None = None,
    gap: int | None = None,
    pad_value: PerField = 0,
    pad_to_multiple: int | None = None,
    pad_axis: PerField = 0,
    field: Any = None,
    round_down: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """Lay items end to end in rows, and return ``(batch, packing)``. A ``batchify_fn``.

    The twin of `batching.torch.pack_collate`, which gives NDArrays.
    """
    layout = Rows(row_length, rows, gap, pad_to_multiple)
    return pack(_NDArrays(), items, layout, Padding(pad_value, axis=pad_axis), field, round_down)
