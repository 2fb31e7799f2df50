"""Weighting each training loss on its way to the backward pass."""

from __future__ import annotations

from typing import Any

from ..torch.weighting import is_mean_over


class WeightedBackward:
    """Stands in for a strategy's ``backward``, which ``manual_backward`` calls too."""

    def __init__(self, trainer: Any, loader: Any) -> None:
        self._trainer = trainer
        self._loader = loader
        self._source = trainer.train_dataloader  # the loader, or the user's wrapper around it

    def __call__(self, loss: Any, *arguments: Any, **options: Any) -> Any:
        """Run the strategy's own ``backward`` on the weighted loss."""
        trainer = self._trainer
        if trainer.train_dataloader is self._source:  # a later fit may have another loader
            node = loss.grad_fn
            if node and trainer.lightning_module.automatic_optimization:
                node = node.next_functions[0][0]  # before Lightning's division by the accumulation
            is_mean = is_mean_over(self._loader._latest_record().size, node)
            loss = loss * self._loader._hooks.loss_factor(self._loader, is_mean)
        return type(trainer.strategy).backward(trainer.strategy, loss, *arguments, **options)
