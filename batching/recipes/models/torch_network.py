"""The network in PyTorch. An utterance's output depends on neither padding nor batch-mates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from batching.torch import run_rnn

from .weights import BLOCK_KERNEL, Architecture, Arrays


class Block(nn.Module):
    """A convolution of each feature over time, then a linear layer across the features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        # Conv2d with the channels last needs no copy, and is much faster on a CPU than Conv1d.
        kernel, padding = (BLOCK_KERNEL, 1), (BLOCK_KERNEL // 2, 0)
        self.depthwise = nn.Conv2d(width, width, kernel, padding=padding, groups=width)
        self.pointwise = nn.Linear(width, width)

    def forward(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        """Values are (items, frames, width). ``real`` is false for padding, which is read as 0."""
        planes = (self.norm(values) * real)[:, :, None].permute(0, 3, 1, 2)
        return self.pointwise(self.depthwise(planes).permute(0, 2, 3, 1).flatten(2).relu())


class Network(nn.Module):
    """Optional convolutions, then a BLSTM.

    In rows, the BLSTM goes through `run_rnn`. On a padded batch each layer is two one-way LSTMs,
    one of which reads every sequence reversed within its own length. For items of like length that
    is a little quicker, and it pays for its padding as the models that a study stands for do.
    """

    def __init__(self, weights: Arrays, dropout: float = 0.0) -> None:
        super().__init__()
        self.architecture = parts = Architecture.of(weights)
        outputs, width = weights["output.weight"].shape
        self.front = nn.ModuleList(
            nn.Conv2d(inputs, parts.channels, (stride + 1, 3), (stride, 2), padding=1)
            for inputs, stride in zip((1, parts.channels), parts.strides, strict=False)
        )
        self.projection = nn.Linear(*parts.projection) if parts.projection else None
        self.blocks = nn.ModuleList(Block(width) for _ in range(parts.blocks))
        self.onward_layers = nn.ModuleList(nn.LSTM(*shape) for shape in parts.layers)
        self.backward_layers = nn.ModuleList(nn.LSTM(*shape) for shape in parts.layers)
        norms = len(parts.layers) + 1 if parts.normalise else 0
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(norms))
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(width, outputs)
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
        # A plain list, since these only borrow the weights that are stored under the names above.
        self._both_ways = list(map(_joined, self.onward_layers, self.backward_layers))

    def forward(
        self, features: torch.Tensor, frames: torch.Tensor, packing: Any = None
    ) -> torch.Tensor:
        """From features (items, frames, inputs), or rows, to logits (frames, items, outputs)."""
        if packing is None:
            return self._padded(features, frames)
        return self._in_rows(features, packing)

    def _padded(self, features: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        items, longest, _ = features.shape
        time = torch.arange(longest, device=features.device)[:, None]
        real = time < frames
        values = self._convolve(features) if self.front else features
        values = self._blocks(values, real.T).transpose(0, 1).contiguous()
        mirrored = torch.where(real, frames - 1 - time, time)
        rows = (mirrored * items + torch.arange(items, device=values.device)).flatten()

        def reverse(sequences: torch.Tensor) -> torch.Tensor:
            return sequences.flatten(0, 1).index_select(0, rows).view(longest, items, -1)

        def blstm(number: int, inputs: torch.Tensor) -> torch.Tensor:
            onward, _ = self.onward_layers[number](inputs)
            backward, _ = self.backward_layers[number](reverse(inputs))
            return torch.cat([onward, reverse(backward)], dim=2)

        return self._recur(values, blstm)

    def _in_rows(self, rows: torch.Tensor, packing: Any) -> torch.Tensor:
        real = packing["segment_ids"].to(rows.device) > 0
        values = self._convolve(rows, real) if self.front else rows
        values = self._blocks(values, real)

        def blstm(number: int, inputs: torch.Tensor) -> torch.Tensor:
            return run_rnn(self._both_ways[number], inputs, packing)

        logits = self._recur(values, blstm).flatten(0, 1)

        # CTC takes a column for each item, and reads none beyond that item's end.
        times = torch.arange(int(packing["lengths"].max()), device=rows.device)[:, None]
        places = (packing["starts"].to(rows.device) + times).clamp(max=len(logits) - 1)
        return logits.index_select(0, places.flatten()).unflatten(0, places.shape)

    def _convolve(self, features: torch.Tensor, real: torch.Tensor | None = None) -> torch.Tensor:
        """``real`` marks the items in rows. Padding needs no mask, as no later frame is read."""
        rows, steps, _ = features.shape
        strides = self.architecture.strides
        planes = features.reshape(rows, steps * math.prod(strides), -1, 1).permute(0, 3, 1, 2)
        planes = self.front[0](planes)
        if real is not None:
            # The bias has filled the gaps, and an item's first step reads the frame before it.
            mask = real.repeat_interleave(strides[1], dim=1)
            mask = nn.functional.pad(mask, (0, planes.shape[2] - mask.shape[1]))
            planes = planes.mul_(mask[:, None, :, None].to(planes.dtype))
        planes = self.front[1](planes.relu_()).relu_()
        return planes[:, :, :steps].permute(0, 2, 3, 1).flatten(2)

    def _blocks(self, values: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
        if self.projection:
            values = self.dropout(self.projection(values))
        for block in self.blocks:
            values = values + self.dropout(block(values, real[:, :, None]))
        return values

    def _recur(
        self, values: torch.Tensor, blstm: Callable[[int, torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        for number in range(len(self.onward_layers)):
            inputs = self.norms[number](values) if self.norms else values
            outputs = self.dropout(blstm(number, _in_autocast_type(inputs)))
            values = values + outputs if self.norms else outputs
        return self.output(self.norms[-1](values) if self.norms else values)


def _in_autocast_type(inputs: torch.Tensor) -> torch.Tensor:
    """An LSTM picks its kernel by the type of its inputs, before autocast changes that.

    From float32 it would pick oneDNN's, which has no half precision on a CPU with only AVX2.
    On CUDA the cast could switch cuDNN off.
    """
    if inputs.is_cpu and torch.is_autocast_enabled("cpu"):
        return inputs.to(torch.get_autocast_dtype("cpu"))
    return inputs


def _joined(onward: Any, backward: Any) -> nn.LSTM:
    """A bidirectional layer on the parameters of two one-way ones."""
    layer = nn.LSTM(onward.input_size, onward.hidden_size, bidirectional=True, device="meta")
    for name, parameter in onward.named_parameters():
        setattr(layer, name, parameter)
        setattr(layer, f"{name}_reverse", getattr(backward, name))
    return layer
