"""A small Conformer (Gulati et al., 2020) for the recipes.

batching recipe an4-small --corpus path/to/an4 --model examples/conformer_network.py:Conformer

`Conformer` runs each batch in groups of like length. `PaddedConformer` is the same network on the
whole padded batch, for comparison. Only the convolutions tell the layers about order.
"""

import torch
from torch import Tensor, nn

from batching.torch import run_by_length

WIDTH, HEADS, KERNEL, LAYERS = 64, 4, 15, 3


def feed_forward() -> nn.Module:
    """One half of a layer's sandwich."""
    return nn.Sequential(
        nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.SiLU(), nn.Linear(2 * WIDTH, WIDTH)
    )


class Layer(nn.Module):
    """Attention and a convolution. It has layer normalisation, which reads no other item."""

    def __init__(self) -> None:
        super().__init__()
        self.before, self.after = feed_forward(), feed_forward()
        self.attention_norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.gate = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GLU())
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, KERNEL, padding="same", groups=WIDTH)
        self.pointwise = nn.Sequential(nn.LayerNorm(WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, values: Tensor, padding: Tensor) -> Tensor:
        """``padding`` is true beyond each item's end. Neither part reads those steps."""
        values = values + self.before(values) / 2
        normed = self.attention_norm(values)
        values = values + self.attention(normed, normed, normed, padding, need_weights=False)[0]
        gated = self.gate(values).masked_fill(padding[:, :, None], 0)
        values = values + self.pointwise(self.depthwise(gated.transpose(1, 2)).transpose(1, 2))
        return self.norm(values + self.after(values) / 2)


class PaddedConformer(nn.Module):
    """Computes the whole padded batch."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.front = nn.Linear(inputs, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.output = nn.Linear(WIDTH, outputs)

    def encode(self, features: Tensor, lengths: Tensor) -> Tensor:
        """The last layer's values."""
        padding = torch.arange(features.shape[1], device=lengths.device) >= lengths[:, None]
        values = self.front(features)
        for layer in self.layers:
            values = layer(values, padding)
        return values

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Scores for each step, and the lengths."""
        return self.output(self.encode(features, lengths)), lengths


class Conformer(PaddedConformer):
    """Gives the same scores, and skips most of the padding."""

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Scores for each step, and the lengths."""
        return self.output(run_by_length(self.encode, features, lengths)), lengths
