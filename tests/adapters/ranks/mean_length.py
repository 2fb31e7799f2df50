"""A model of one number, which finds the mean length only if every item weighs the same."""

import numpy as np

import batching
from tests.adapters.model import torch

# As skewed as turns in meetings. Without weights, the model finds about three times the mean.
SKEWED = np.random.RandomState(0).lognormal(0.7, 1.2, 300).clip(0.1, 40)


def new_sampler(lengths):
    return batching.AutoBatchSampler(lengths, budget=2.5 * lengths.max(), max_padding=0.5)


class MeanLength(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.estimate = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, lengths):
        """Each item's loss."""
        return (self.estimate - lengths).square() / 2


class Averaging(torch.optim.SGD):
    """A rate of 1 / steps, which makes the estimate a running mean."""

    def __init__(self, parameters):
        super().__init__(parameters, lr=1)
        self.steps = 0

    def step(self, closure=None):
        self.steps += 1
        self.param_groups[0]["lr"] = 1 / self.steps
        return super().step(closure)
