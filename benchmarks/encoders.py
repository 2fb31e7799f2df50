"""Speech encoders that do not read their padding. Each takes ``(batch, lengths)``, items first."""

from __future__ import annotations

import torch
from torch import Tensor, nn

HEADS = 4


def padding_of(batch: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(batch.shape[1], device=batch.device) >= lengths.to(batch.device)[:, None]


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)
    )


class ConformerBlock(nn.Module):
    """As in Gulati and others (2020), with layer normalisation after the convolution."""

    def __init__(self, width: int, kernel: int = 31) -> None:
        super().__init__()
        self.first, self.last = feed_forward(width), feed_forward(width)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, HEADS, batch_first=True)
        self.gate = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.pointwise = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))
        self.norm = nn.LayerNorm(width)

    def forward(self, values: Tensor, padding: Tensor) -> Tensor:
        values = values + self.first(values) / 2
        normed = self.attention_norm(values)
        values = values + self.attention(normed, normed, normed, padding, need_weights=False)[0]
        gated = self.gate(values).masked_fill(padding[:, :, None], 0)
        values = values + self.pointwise(self.depthwise(gated.mT).mT)
        return self.norm(values + self.last(values) / 2)


class Conformer(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(ConformerBlock(width) for _ in range(blocks))

    def forward(self, batch: Tensor, lengths: Tensor) -> Tensor:
        padding = padding_of(batch, lengths)
        for block in self.blocks:
            batch = block(batch, padding)
        return batch


class Transformer(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, HEADS, 4 * width, dropout=0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, blocks)

    def forward(self, batch: Tensor, lengths: Tensor) -> Tensor:
        return self.layers(batch, src_key_padding_mask=padding_of(batch, lengths))
