import gc
import os
import warnings
from datetime import timedelta

import pytest

from tests.adapters.support import WORLD
from tests.support import need


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)  # all of them import a framework


@pytest.fixture(scope="session", autouse=True)
def _process_group():
    if WORLD > 1:
        need("torch.distributed").init_process_group("gloo", timeout=timedelta(seconds=120))


@pytest.fixture(scope="module", autouse=True)
def _quick_collections():
    """Trainers collect garbage at each start, which would scan all that the imports made."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def _private_environment():
    """Trainers leave settings in the environment."""
    before = dict(os.environ)
    os.environ["HF_HUB_OFFLINE"] = "1"
    warnings.filterwarnings("ignore", "This DataLoader will create|'set_vital' is deprecated")
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def folder(tmp_path):
    """One folder for all ranks."""
    from batching.torch.distributed import gather

    return gather(tmp_path)[0]
