"""A user's network in Gluon. It has no Conv1D, whose backward pass fails for some CPU shapes."""

from mxnet import gluon


class Halving(gluon.Block):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.layers = gluon.nn.Sequential()
        self.layers.add(gluon.nn.Dense(8, flatten=False), gluon.nn.BatchNorm(axis=2))
        self.layers.add(gluon.nn.Dropout(0.2), gluon.nn.Dense(outputs, flatten=False))

    def forward(self, features, lengths):
        return self.layers(features[:, ::2]), (lengths / 2).ceil()
