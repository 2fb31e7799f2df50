"""Padding items into a batch, or laying them in rows. No framework is imported."""
