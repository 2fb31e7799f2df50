import pytest


@pytest.fixture(autouse=True)
def _scratch(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, with a cache of its own."""
    monkeypatch.setenv("BATCHING_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)
