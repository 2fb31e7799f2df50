"""Waiting for frameworks that compute behind Python's back."""

from __future__ import annotations

import sys


def wait_for_devices() -> None:
    """Wait for MXNet's engine and PyTorch's current CUDA device, if the program uses them."""
    if mxnet := sys.modules.get("mxnet"):
        mxnet.nd.waitall()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.synchronize()
