import gc
import os

import pytest


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)  # all of them import Transformers


@pytest.fixture(autouse=True)
def _as_it_was():
    """Trainers leave settings in the environment, and collect all garbage at each start."""
    before = dict(os.environ)
    gc.freeze()
    yield
    gc.unfreeze()
    os.environ.clear()
    os.environ.update(before)
