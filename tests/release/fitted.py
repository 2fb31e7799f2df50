"""A Lightning trainer that has trained on a user's subclass of our loader, and refers to it."""

import torch
from lightning.pytorch import LightningModule

from batching.lightning import Loader


class NamedLoader(Loader):
    def __init__(self, trainer, dataset, sampler):
        super().__init__(trainer, dataset, sampler)
        self.name = "training"


class Module(LightningModule):
    def __init__(self, loader):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()))
        self.loader = loader

    def train_dataloader(self):
        return self.loader

    def training_step(self, batch):
        return getattr(self.loader, "weight", 1.0) * self.scale**2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
