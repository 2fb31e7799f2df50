import os

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers already fill the cores


@pytest.fixture(scope="session", autouse=True)
def _private_header_cache(tmp_path_factory):
    os.environ["BATCHING_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
