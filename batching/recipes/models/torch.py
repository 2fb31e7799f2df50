"""The recogniser in PyTorch, on a GPU if there is one, alone or under ``torchrun``."""

from __future__ import annotations

import functools
import json
import os
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import distributed, nn

from batching.torch import Loader, pack_collate

from . import Batch
from .own import NetworkClass
from .torch_network import Network
from .vocabulary import BLANK
from .weights import Arrays


class Ranks:
    """The processes that ``torchrun`` started, or just this one."""

    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK", 0))
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        if self.world_size > 1:
            distributed.init_process_group("nccl" if torch.cuda.is_available() else "gloo")

    def sum(self, *values: float) -> list[float]:
        """Each value summed over the ranks."""
        if self.world_size == 1:
            return list(values)
        totals = torch.tensor(values, dtype=torch.float64, device=_device())
        distributed.all_reduce(totals)
        return totals.tolist()

    def close(self) -> None:
        """Leave the group."""
        if self.world_size > 1:
            distributed.destroy_process_group()


class Own(nn.Module):
    """A user's network, called as ours is. Its weights' names start with `own.PREFIX`."""

    def __init__(self, network: NetworkClass, inputs: int, outputs: int, seed: int = 0) -> None:
        super().__init__()
        self._class, self._outputs = network, outputs
        torch.manual_seed(seed)
        self.own = network.build(nn.Module, inputs, outputs)

    def forward(self, features: torch.Tensor, frames: torch.Tensor, packing: None = None) -> Any:
        """Logits of shape (frames, items, outputs), and each item's number of frames."""
        result = self.own(features, frames)
        scores, lengths = self._class.checked(result, len(features), self._outputs)
        return scores.transpose(0, 1), lengths


class Recogniser:
    """See `batching.recipes.models.Recogniser`. In a process group, ranks average gradients."""

    max_labels = None
    skipped_step = False

    def __init__(
        self,
        weights: Arrays | Own,
        dropout: float = 0.0,
        clip: float = 5.0,
        precision: str = "float32",
    ) -> None:
        self.device = _device()
        self.network: Any = weights if isinstance(weights, Own) else Network(weights, dropout)
        self.network.to(self.device)
        self.optimiser = torch.optim.Adam(self.network.parameters(), fused=True)
        self.clip, self.precision = clip, getattr(torch, precision)
        # For bfloat16 too: under any autocast, cuDNN runs an LSTM in float16.
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=precision != "float32")

    @functools.cached_property
    def trained(self) -> nn.Module:
        """The network as training calls it. Decoding leaves the process and its group alone."""
        torch.set_flush_denormal(True)  # gradients that fade through padding are slow otherwise
        if distributed.is_available() and distributed.is_initialized():
            is_own = isinstance(self.network, Own)
            return nn.parallel.DistributedDataParallel(self.network, find_unused_parameters=is_own)
        return self.network

    def accumulate(self, batch: Batch, weight: float = 1.0, seed: int = 0) -> float:
        """Keep a batch's gradient for the next `step`; returns the sum of the losses."""
        with getattr(self.trained, "no_sync", nullcontext)():
            return self._backward(batch, weight, seed).item()

    def step(
        self, batch: Batch, weight: float = 1.0, learning_rate: float = 1e-3, seed: int = 0
    ) -> float:
        """One update; returns the sum of the losses."""
        loss = self._backward(batch, weight, seed)
        self.scaler.unscale_(self.optimiser)
        nn.utils.clip_grad_norm_(self.network.parameters(), self.clip, foreach=True)
        self.optimiser.param_groups[0]["lr"] = learning_rate
        self.scaler.step(self.optimiser)
        scale = self.scaler.get_scale()
        self.scaler.update()
        self.skipped_step = self.scaler.get_scale() < scale
        self.optimiser.zero_grad()
        return loss.item()

    def in_rows(self, batch: Batch) -> Batch:
        """A padded batch laid end to end in rows, with its masks applied."""
        pairs = zip(self._masked_features(batch), batch.frames.tolist(), strict=True)
        items = [features[:frames] for features, frames in pairs]
        rows, packing = pack_collate(items, **self.network.architecture.row_for(batch.frames))
        return batch._replace(features=rows, masks=(), packing=packing)

    def losses(self, batch: Batch) -> np.ndarray:
        """Each utterance's negative log-likelihood."""
        with torch.no_grad():
            return self._losses(self.network.eval(), batch).cpu().numpy()

    def logits(self, features: Any, frames: Any) -> np.ndarray:
        """Scores of shape (items, frames, outputs)."""
        return self.outputs(features, frames)[0]

    def outputs(self, features: Any, frames: Any) -> tuple[np.ndarray, np.ndarray]:
        """The same, and each item's number of frames in them."""
        with torch.no_grad():
            logits, counts = _run(self.network.eval(), self._tensor(features), self._tensor(frames))
        return logits.transpose(0, 1).float().cpu().numpy(), counts.cpu().numpy()

    def loader(self, dataset: Any, sampler: Any, workers: int) -> Loader:
        """A loader of padded features and their lengths."""
        return Loader(
            dataset,
            sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self.device.type == "cuda",
        )

    def weights(self) -> Arrays:
        """A copy of the weights."""
        return {name: _copy(value) for name, value in self.network.state_dict().items()}

    def load_weights(self, weights: Arrays) -> None:
        """Take each of the network's weights from these."""
        names = self.network.state_dict()
        self.network.load_state_dict({name: torch.tensor(weights[name]) for name in names})

    def state(self) -> Arrays:
        """A copy of the weights, of Adam's state and of the loss scale."""
        state = self.weights()
        if self.scaler.is_enabled():
            state["loss_scaler"] = np.array(json.dumps(self.scaler.state_dict()))
        for name, parameter in self.network.named_parameters():
            adam, zeros = self.optimiser.state.get(parameter, {}), torch.zeros_like(parameter)
            state["steps"] = np.maximum(state.get("steps", 0), int(adam.get("step", 0)))
            state[f"mean/{name}"] = _copy(adam.get("exp_avg", zeros))
            state[f"variance/{name}"] = _copy(adam.get("exp_avg_sq", zeros))
        return state

    def load_state(self, state: Arrays) -> None:
        """Go back to a ``state``."""
        names = [name for name, _ in self.network.named_parameters()]
        self.load_weights(state)
        moments = {
            number: {
                "step": torch.tensor(float(state["steps"])),
                "exp_avg": torch.tensor(state[f"mean/{name}"]),
                "exp_avg_sq": torch.tensor(state[f"variance/{name}"]),
            }
            for number, name in enumerate(names)
        }
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})
        if "loss_scaler" in state:
            self.scaler.load_state_dict(json.loads(str(state["loss_scaler"])))

    def device_memory(self) -> int | None:
        """The most bytes held on the GPU so far."""
        return torch.cuda.max_memory_allocated() if self.device.type == "cuda" else None

    def _tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, device=self.device)

    def _backward(self, batch: Batch, weight: float, seed: int) -> torch.Tensor:
        generators = torch.cuda if self.device.type == "cuda" else torch.default_generator
        generators.manual_seed(seed)
        loss = self._losses(self.trained.train(), batch).sum()
        self.scaler.scale(loss * weight).backward()
        return loss

    def _masked_features(self, batch: Batch) -> torch.Tensor:
        features = self._tensor(batch.features)
        for mask in batch.masks:
            features = features * self._tensor(mask)
        return features

    def _losses(self, network: nn.Module, batch: Batch) -> torch.Tensor:
        features = self._masked_features(batch)
        frames, labels, label_counts = map(self._tensor, batch[1:4])
        mixed = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision) if mixed else nullcontext():
            logits, frames = _run(network, features, frames, batch.packing)
        scores, frames = logits.float().log_softmax(dim=2), frames.long()
        return nn.functional.ctc_loss(scores, labels.long(), frames, label_counts, BLANK, "none")


def _run(network: nn.Module, features: Any, frames: Any, packing: Any = None) -> tuple[Any, Any]:
    """The logits and their lengths. Our own network keeps the number of frames."""
    result = network(features, frames, packing)
    return result if isinstance(result, tuple) else (result, frames)


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _copy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
