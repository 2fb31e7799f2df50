import logging

import pytest

from tests.support import need


@pytest.fixture
def path(caplog):
    """Tells the path of the latest call, as a user would find it out."""
    caplog.set_level(logging.DEBUG, "batching.rnn")
    need("torch").manual_seed(0)
    return lambda: [each for each in caplog.messages if each.startswith("run_rnn")][-1]


@pytest.fixture
def prefer(monkeypatch):
    """Makes a path the cheapest wherever it is allowed, in float64 too. Next comes the scan."""
    torch = need("torch")
    from batching.torch.rnn import costs, paths
    from batching.torch.rnn.scan import chunks

    has_kernel = paths._has_fused_cpu_kernel

    def has_kernel_in_float64(rnn, dtype):
        return has_kernel(rnn, torch.float32 if dtype == torch.float64 else dtype)

    def set_up(name):
        wanted = paths.Path[name.upper()]

        def cheapest(allowed, *_):
            return wanted if wanted in allowed else paths.Path.SCAN

        monkeypatch.setattr(paths, "cheapest", cheapest)
        monkeypatch.setattr(paths, "_FEW_STEPS", 0)
        monkeypatch.setattr(paths, "_has_fused_cpu_kernel", has_kernel_in_float64)
        # So that small batches have several chunks and segments.
        monkeypatch.setattr(chunks, "LARGEST_BLOCK", 16)
        monkeypatch.setattr(costs.Sizes, "segments", lambda _, order: order.segments(4))

    return set_up
