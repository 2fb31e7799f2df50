"""The recogniser in PyTorch, on a GPU if there is one, alone or under ``torchrun``."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from batching.torch import pad_collate
from recipes.frameworks import Arrays, Batch, layer_shapes
from recipes.text import BLANK


class Network(nn.Module):
    """A BLSTM that padding cannot reach.

    Each layer is two one-way LSTMs, one of which reads every sequence reversed within its own
    length. On the CPU that is several times faster than packing.
    """

    def __init__(self, weights: Arrays, dropout: float = 0.0) -> None:
        super().__init__()
        shapes = layer_shapes(weights)
        self.onward_layers = nn.ModuleList(nn.LSTM(*shape) for shape in shapes)
        self.backward_layers = nn.ModuleList(nn.LSTM(*shape) for shape in shapes)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(*weights["output.weight"].shape[::-1])
        self.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})

    def forward(self, features: torch.Tensor, frames: torch.Tensor) -> torch.Tensor:
        """From features (items, frames, inputs) to logits (frames, items, outputs)."""
        values = features.transpose(0, 1).contiguous()
        longest, items, _ = values.shape
        time = torch.arange(longest, device=values.device)[:, None]
        mirrored = torch.where(time < frames, frames - 1 - time, time)
        rows = (mirrored * items + torch.arange(items, device=values.device)).flatten()

        def reverse(sequences: torch.Tensor) -> torch.Tensor:
            return sequences.flatten(0, 1).index_select(0, rows).view(longest, items, -1)

        for onward, backward in zip(self.onward_layers, self.backward_layers, strict=True):
            halves = onward(values)[0], reverse(backward(reverse(values))[0])
            values = self.dropout(torch.cat(halves, dim=2))
        return self.output(values)


class Ranks:
    """The processes that ``torchrun`` started, or just this one."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        if self.world_size > 1:
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, on every rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return values

    def close(self) -> None:
        """Leave the group."""
        if self.world_size > 1:
            distributed.destroy_process_group()


class Recogniser:
    """See ``recipes.frameworks.Recogniser``. In a process group, ranks average gradients."""

    def __init__(self, weights: Arrays, dropout: float = 0.0, clip: float = 5.0) -> None:
        torch.set_flush_denormal(True)  # gradients that fade through padding are slow otherwise
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.network = Network(weights, dropout).to(self.device)
        self.trained: nn.Module = self.network
        if distributed.is_available() and distributed.is_initialized():
            self.trained = nn.parallel.DistributedDataParallel(self.network)
        self.optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        self.clip = clip

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """One update; returns the sum of the losses."""
        generators = torch.cuda if self.device.type == "cuda" else torch.default_generator
        generators.manual_seed(seed)
        self.trained.train()
        self.optimiser.zero_grad()
        loss = self._losses(self.trained, batch).sum()
        (loss * weight).backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), self.clip, foreach=True)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.optimiser.step()
        return loss.item()

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""
        with torch.no_grad():
            return self._losses(self.network.eval(), batch).cpu().numpy()

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs)."""
        with torch.no_grad():
            logits = self.network.eval()(self._tensor(features), self._tensor(frames))
        return logits.transpose(0, 1).cpu().numpy()

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Iterable[tuple[Any, Any]]:
        """A ``DataLoader`` of padded features and their lengths."""
        return torch.utils.data.DataLoader(
            dataset,
            batch_sampler=sampler,
            collate_fn=pad_collate,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self.device.type == "cuda",
        )

    def weights(self) -> Arrays:
        """A copy of the weights."""
        return {name: _copy(value) for name, value in self.network.named_parameters()}

    def state(self) -> Arrays:
        """A copy of the weights and of Adam's state."""
        state = self.weights()
        for name, parameter in self.network.named_parameters():
            adam, zeros = self.optimiser.state.get(parameter, {}), torch.zeros_like(parameter)
            state["steps"] = np.array(int(adam.get("step", 0)))
            state[f"mean/{name}"] = _copy(adam.get("exp_avg", zeros))
            state[f"variance/{name}"] = _copy(adam.get("exp_avg_sq", zeros))
        return state

    def load_state(self, state: Arrays) -> None:
        """Go back to a ``state``."""
        names = [name for name, _ in self.network.named_parameters()]
        self.network.load_state_dict({name: torch.tensor(state[name]) for name in names})
        moments = {
            number: {
                "step": torch.tensor(float(state["steps"])),
                "exp_avg": torch.tensor(state[f"mean/{name}"]),
                "exp_avg_sq": torch.tensor(state[f"variance/{name}"]),
            }
            for number, name in enumerate(names)
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})

    def device_memory(self) -> int | None:
        """The most bytes held on the GPU so far."""
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _losses(self, network: nn.Module, batch: Batch) -> torch.Tensor:
        features, frames, labels, label_counts = map(self._tensor, batch[:4])
        for mask in batch.masks:
            features = features * self._tensor(mask)
        scores = network(features, frames).log_softmax(dim=2)
        return nn.functional.ctc_loss(scores, labels.long(), frames, label_counts, BLANK, "none")


def _copy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
