"""A bidirectional GRU for the recipes, which computes no padding.

batching recipe an4-small --corpus path/to/an4 --model examples/gru_network.py:Gru
"""

from torch import Tensor, nn

from batching.torch import run_rnn

WIDTH = 96


class Gru(nn.Module):
    """A linear layer, two GRU layers and the output layer."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Linear(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU())
        self.gru = nn.GRU(WIDTH, WIDTH, num_layers=2, bidirectional=True, batch_first=True)
        self.output = nn.Sequential(nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, outputs))

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Scores for each step, and the lengths."""
        hidden = run_rnn(self.gru, self.front(features), lengths)
        return self.output(hidden), lengths
