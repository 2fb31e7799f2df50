"""Batching for the Transformers ``Trainer``."""

from .trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer"]
