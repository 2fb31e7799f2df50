"""Batching for the Transformers ``Trainer``."""

from .packing import pack_collate
from .trainer import Seq2SeqTrainer, Trainer

__all__ = ["Seq2SeqTrainer", "Trainer", "pack_collate"]
