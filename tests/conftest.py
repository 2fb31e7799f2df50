import os
from fnmatch import fnmatch

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers already fill the cores


def pytest_collection_modifyitems(items):
    for item in items:
        if fnmatch(item.path.name, "test_*mxnet*.py"):
            item.add_marker(pytest.mark.mxnet)


@pytest.fixture(scope="session", autouse=True)
def _private_header_cache(tmp_path_factory):
    os.environ["BATCHING_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
