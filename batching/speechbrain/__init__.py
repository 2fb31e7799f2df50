"""Batching for SpeechBrain."""

from .brain import Brain

__all__ = ["Brain"]
