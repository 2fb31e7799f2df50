"""Users' networks, right and wrong."""

from torch import nn


class Halving(nn.Module):
    stride = 2

    def __init__(self, inputs, outputs):
        super().__init__()
        self.front = nn.Conv1d(inputs, 8, 1, self.stride)
        self.mean = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2))  # a name that our files use
        self.output = nn.Linear(8, outputs)
        self.unused = nn.Linear(1, 1)

    def forward(self, features, lengths):
        hidden = self.mean(self.front(features.transpose(1, 2))).transpose(1, 2)
        return self.output(hidden), (lengths + self.stride - 1) // self.stride


class Coarse(Halving):
    stride = 24


class TimeFirst(Halving):
    def forward(self, features, lengths):
        scores, lengths = super().forward(features, lengths)
        return scores.transpose(0, 1), lengths


class NoLengths(Halving):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0]


class InputLengths(Halving):
    def forward(self, features, lengths):
        return super().forward(features, lengths)[0], lengths
