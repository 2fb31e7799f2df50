import os
import sys

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws constants from whichever of our modules are loaded, so a test's examples
# would depend on the tests that ran before it.
providers._get_local_constants = providers.Constants
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def _private_header_cache(tmp_path_factory):
    os.environ["BATCHING_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _keep_tiny_floats():
    """The PyTorch recipe flushes them to zero for the whole process."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


def pytest_collection_modifyitems(items):
    """Whatever trains, installs or starts processes is slow throughout."""
    places = "tests/adapters/", "tests/recipes/", "tests/torch/stream/", "tests/test_packaging"
    places += ("tests/gpu/",)
    for item in items:
        if item.nodeid.startswith(places):
            item.add_marker(pytest.mark.slow)
