"""Items as bytes without pickle, so that reading a shared cache runs nobody's code.

The bytes are a JSON outline of the item, then its arrays' raw values. In the outline, a list is
``[kind, ...]`` and anything else stands for itself.
"""

from __future__ import annotations

import json
import math
import sys
from typing import Any

import numpy as np

_PLAIN = {type(None), bool, int, float, str}
_HEADER = 8


def dumps(item: Any) -> bytes:
    """Encode an item; a ``TypeError`` names any part that `loads` could not give back."""
    buffers: list[bytes] = []
    outline = json.dumps(_outline(item, buffers, "item"), separators=(",", ":")).encode()
    return b"".join([len(outline).to_bytes(_HEADER, "little"), outline, *buffers])


def loads(data: bytes | memoryview) -> Any:
    """The item again, with arrays of its own."""
    position = _HEADER + int.from_bytes(data[:_HEADER], "little")

    def array(dtype: str, shape: list[int]) -> Any:
        nonlocal position
        values = np.frombuffer(data, dtype, math.prod(shape), position)
        position += values.nbytes
        return values.reshape(shape).copy()

    def build(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, *parts = outline
        match kind:
            case "list":
                return [build(part) for part in parts]
            case "tuple":
                return tuple(map(build, parts))
            case "dict":
                return {build(key): build(value) for key, value in parts}
            case "bytes":
                return array(*parts).tobytes()
            case "scalar":
                return array(*parts)[()]
            case "numpy":
                return array(*parts)
            case "torch" | "bfloat16":
                import torch

                tensor = torch.from_numpy(array(*parts))
                return tensor.view(torch.bfloat16) if kind == "bfloat16" else tensor
            case "mxnet":
                import mxnet

                return mxnet.nd.array(array(*parts), dtype=np.dtype(parts[0]).name)
        raise ValueError(f"a cached item holds the unknown kind {kind!r}")

    return build(json.loads(bytes(data[_HEADER:position])))


def _outline(value: Any, buffers: list[bytes], place: str) -> Any:
    kind = type(value)  # exactly: a subclass would come back as something else
    if kind in _PLAIN:
        return value
    if kind in (list, tuple):
        if set(map(type, value)) <= _PLAIN:
            return [kind.__name__, *value]
        parts = (_outline(part, buffers, f"{place}[{n}]") for n, part in enumerate(value))
        return [kind.__name__, *parts]
    if kind is dict:
        pairs = (
            [_outline(key, buffers, f"a key of {place}"), _outline(v, buffers, f"{place}[{key!r}]")]
            for key, v in value.items()
        )
        return ["dict", *pairs]
    name, array = _as_array(value)
    if array is None or array.dtype.kind in "OV" or not array.itemsize:
        what = kind.__name__ if array is None else f"{kind.__name__} of {array.dtype}"
        raise TypeError(
            f"{place} is a {what}, which the cache does not store: use numbers, text, bytes, "
            "arrays, CPU tensors, and plain lists, tuples and dicts; or pass codec=pickle"
        )
    buffers.append(array.tobytes())
    return [name, array.dtype.str, array.shape]


def _as_array(value: Any) -> tuple[str, Any]:
    torch, mxnet = sys.modules.get("torch"), sys.modules.get("mxnet")
    if type(value) is bytes:
        return "bytes", np.frombuffer(value, np.uint8)
    if type(value) in (np.ndarray, np.memmap):
        return "numpy", value
    if isinstance(value, np.generic):
        return "scalar", np.asarray(value)
    if torch and type(value) is torch.Tensor and value.is_cpu and value.layout == torch.strided:
        if value.dtype == torch.bfloat16:  # which NumPy lacks
            return "bfloat16", value.detach().view(torch.int16).numpy()
        return "torch", value.numpy(force=True)
    if mxnet and type(value) is mxnet.nd.NDArray:
        return "mxnet", value.asnumpy()
    return "", None
