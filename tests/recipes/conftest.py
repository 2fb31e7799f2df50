import pytest


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("BATCHING_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "headers"))
    monkeypatch.delenv("RECIPES_TRACEBACK", raising=False)
