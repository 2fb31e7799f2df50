"""A network's weights, under PyTorch's names. Their shapes tell both frameworks what to build."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..config import Model

Arrays = dict[str, np.ndarray]
BLOCK_KERNEL = 5
_ROW_LENGTH_BITS = 5  # rounding up to so many leading bits adds 2 % on average


@dataclass(frozen=True)
class Architecture:
    """The layers that some weights belong to, from the input to the output.

    Attributes:
        channels: Of the two convolutions over time and frequency; 0 without them.
        strides: Theirs over time. Each reads one earlier frame besides its stride's, and no later
            one, so neither can reach padding.
        projection: The inputs and outputs of a linear layer after them, if there is one.
        blocks: The number of residual convolutions over time.
        layers: The inputs and the hidden units of each BLSTM layer.
        normalise: Whether the BLSTM layers are normalised and residual.
    """

    channels: int
    strides: list[int]
    projection: tuple[int, int] | None
    blocks: int
    layers: list[tuple[int, int]]
    normalise: bool

    @classmethod
    def of(cls, weights: Arrays) -> Architecture:
        """Read it off the names and shapes."""

        def shapes(name: str) -> list[tuple[int, ...]]:
            names = (name.format(number) for number in range(len(weights)))
            return [weights[each].shape for each in names if each in weights]

        front, projection = shapes("front.{}.weight"), weights.get("projection.weight")
        return cls(
            channels=front[0][0] if front else 0,
            strides=[shape[2] - 1 for shape in front],
            projection=None if projection is None else (projection.shape[1], len(projection)),
            blocks=len(shapes("blocks.{}.depthwise.weight")),
            layers=[(n, gates // 4) for gates, n in shapes("onward_layers.{}.weight_ih_l0")],
            normalise="norms.0.weight" in weights,
        )

    def row_for(self, frames: np.ndarray) -> dict[str, Any]:
        """The options of ``pack_collate`` that lay utterances of these lengths in one row.

        Only the BLSTM minds a row's length, and ``run_rnn`` deals its items into rows of its own.
        For the convolutions, one row of a rounded length keeps the shapes few, each of which costs
        a CPU a new kernel. No convolution reaches across the gap.
        """
        gap = BLOCK_KERNEL // 2 if self.blocks else 1
        needed = int(frames.sum()) + gap * (len(frames) - 1)
        step = 1 << max(0, needed.bit_length() - _ROW_LENGTH_BITS)
        return {"row_length": needed + -needed % step, "gap": gap}


def initial_weights(model: Model, inputs: int, outputs: int, seed: int = 0) -> Arrays:
    """Random weights, so that a seed starts both frameworks alike.

    ``inputs`` is the size of a step, which is ``model.stack`` frames side by side.
    """
    random, hidden, width = np.random.RandomState(seed), model.hidden, 2 * model.hidden
    plain = not (model.channels or model.blocks or model.normalise)
    weights = {}

    def uniform(*shape: int, variance: float = 1 if plain else 1 / 3) -> np.ndarray:
        bound = np.sqrt(3 * variance / math.prod(shape[1:]))
        return (random.uniform(-1, 1, shape) * bound).astype(np.float32)

    def add(name: str, values: np.ndarray) -> None:
        weights[f"{name}.weight"] = values.astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(len(values), np.float32)

    if model.channels:
        bands, first = inputs // model.stack, 1 if model.stack % 2 else 2
        add("front.0", uniform(model.channels, 1, first + 1, 3, variance=2))
        second = model.stack // first
        add("front.1", uniform(model.channels, model.channels, second + 1, 3, variance=2))
        inputs = model.channels * math.ceil(bands / 4)
    if not plain:
        add("projection", uniform(width, inputs))
        inputs = width
    for block in range(model.blocks):
        add(f"blocks.{block}.norm", np.ones(width))
        add(f"blocks.{block}.depthwise", uniform(width, 1, BLOCK_KERNEL, 1))
        add(f"blocks.{block}.pointwise", uniform(width, width))
    for layer in range(model.layers):
        for direction in ("onward", "backward"):
            prefix = f"{direction}_layers.{layer}"
            weights[f"{prefix}.weight_ih_l0"] = uniform(4 * hidden, width if layer else inputs)
            weights[f"{prefix}.weight_hh_l0"] = uniform(4 * hidden, hidden)
            weights[f"{prefix}.bias_ih_l0"] = np.zeros(4 * hidden, np.float32)
            weights[f"{prefix}.bias_hh_l0"] = np.zeros(4 * hidden, np.float32)
    for layer in range(model.layers + 1 if model.normalise else 0):
        add(f"norms.{layer}", np.ones(width))
    add("output", uniform(outputs, width))
    return weights


def layer_shapes(weights: Arrays) -> list[tuple[int, int]]:
    """The inputs and the hidden units of each BLSTM layer."""
    return Architecture.of(weights).layers
