"""A NumPy array of lengths. Nothing is unpickled."""

import math
from tokenize import TokenError

import numpy as np

from ..._text import open_binary
from ..errors import CorpusError
from ..options import UNSTATED
from ..part import Part
from ..source import Source


def detect(source: Source) -> bool:
    """By its first bytes, or its name."""
    return source.magic.startswith(b"\x93NUMPY") or source.suffix == ".npy"


def read(source: Source, part: Part) -> None:
    """The ids are the indices."""
    part.format, part.column, part.unit = "NumPy array", "its values", UNSTATED
    with open_binary(source.path) as file:
        try:
            values = np.lib.format.read_array(file, allow_pickle=False)
            if values.dtype.kind not in "iuf":
                raise ValueError(f"it holds {values.dtype}, not numbers")
        except MemoryError:
            raise CorpusError(f"{source.path}: too short for its shape, or too large") from None
        except (ValueError, TypeError, SyntaxError, TokenError, OverflowError) as error:
            raise CorpusError(f"{source.path}: not an array of lengths: {error}") from None
    if values.ndim == 2 and (column := part.option("column")) is not None:
        if str(column) not in map(str, range(1, values.shape[1] + 1)):
            raise CorpusError(f"{source.path}: --column takes 1 to {values.shape[1]} here")
        values, part.column = values[:, int(column) - 1], f"column {column}"
    if sum(size != 1 for size in values.shape) > 1:
        way = "; --column 1 takes the first column" if values.ndim == 2 else ""
        raise CorpusError(f"{source.path}: the shape {values.shape} is not one length an item{way}")
    values = values.reshape(-1).astype(values.dtype.newbyteorder("="), copy=False)
    part.lengths = values
    if values.size and not 0 <= values.min() <= values.max() < math.inf:
        part.dropped = np.flatnonzero(~(np.isfinite(values) & (values >= 0))).tolist()
        for i in part.dropped:
            part.reject(part.place(i), f"{values[i]} is not a length (a finite number, 0 or more)")
        values[part.dropped] = 0
