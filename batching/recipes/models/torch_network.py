"""The network in PyTorch. An utterance's output depends on neither padding nor batch-mates."""

from __future__ import annotations

import math

import torch
from torch import nn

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

    Each BLSTM layer is two one-way LSTMs, one of which reads every sequence reversed within its
    own length. On the CPU that is several times faster than packing.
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

    def forward(self, features: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        """From features (items, frames, inputs) to logits (frames, items, outputs)."""
        items, longest, _ = features.shape
        time = torch.arange(longest, device=features.device)[:, None]
        real = time < frames
        values = self._convolve(features) if self.front else features
        if self.projection:
            values = self.dropout(self.projection(values))
        for block in self.blocks:
            values = values + self.dropout(block(values, real.T[:, :, None]))
        values = values.transpose(0, 1).contiguous()
        mirrored = torch.where(real, frames - 1 - time, time)
        rows = (mirrored * items + torch.arange(items, device=values.device)).flatten()

        def reverse(sequences: torch.Tensor) -> torch.Tensor:
            return sequences.flatten(0, 1).index_select(0, rows).view(longest, items, -1)

        for number, onward in enumerate(self.onward_layers):
            inputs = self.norms[number](values) if self.norms else values
            halves = onward(inputs)[0], reverse(self.backward_layers[number](reverse(inputs))[0])
            outputs = self.dropout(torch.cat(halves, dim=2))
            values = values + outputs if self.norms else outputs
        return self.output(self.norms[-1](values) if self.norms else values)

    def _convolve(self, features: torch.Tensor) -> torch.Tensor:
        items, longest, _ = features.shape
        stack = math.prod(self.architecture.strides)
        planes = features.reshape(items, longest * stack, -1, 1).permute(0, 3, 1, 2)
        for convolution in self.front:
            planes = convolution(planes).relu_()
        return planes[:, :, :longest].permute(0, 2, 3, 1).flatten(2)
