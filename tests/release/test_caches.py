"""The item cache and the header cache."""

import hashlib
import json
import os
import shutil

import pytest

import batching
from tests.release import FOLDER, caches, releases_with, stored_json
from tests.support import need


class Unreadable(list):
    def __getitem__(self, index):
        raise OSError("only the cache has this item")


@pytest.mark.parametrize("release", releases_with("item_cache"))
def test_cached_items_are_served(release, tmp_path):
    need("lmdb")
    from batching.cache import CachedDataset

    folder = shutil.copytree(FOLDER / release / "item_cache", tmp_path / "cache")
    cached = CachedDataset(Unreadable(caches.ITEMS), folder, **caches.ITEM_OPTIONS)
    assert [cached[n]["text"] for n in range(4)] == [f"item {n}" for n in range(4)]
    assert cached[3]["audio"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("release", releases_with("header_cache"))
def test_cached_headers_are_used(release, tmp_path, monkeypatch):
    """The clips here have another length, so only the cache can give the stored ones."""
    need("soundfile")
    corpus = tmp_path.resolve() / "corpus"
    corpus.mkdir()
    content = stored_json(release, "header_cache/headers.json")
    files = {}
    for key, entry in content["files"].items():
        path = corpus / key.removeprefix(f"{caches.PLACEHOLDER}/")
        caches.write_clip(path, 1.0)
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        files[str(path)] = entry[: -len(stamp)] + stamp
    name = hashlib.sha256(os.fsencode(corpus)).hexdigest()[:32]
    (tmp_path / f"headers-{name}.json").write_text(json.dumps(content | {"files": files}))
    monkeypatch.setenv("BATCHING_CACHE_DIR", str(tmp_path))
    assert batching.read_corpus(corpus).lengths.tolist() == list(caches.CLIP_SECONDS.values())
