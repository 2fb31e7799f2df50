"""Pieces for ``using=[...]`` that choose the items of an epoch, or keep some apart."""
