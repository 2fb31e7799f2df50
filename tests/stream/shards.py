"""Fixtures: shards of AN4 in each library's own format, and a small streaming set."""

import json
from pathlib import Path

import pytest

import batching
from tests.support import need, shared


@pytest.fixture(scope="session")
def an4():
    """Some utterances, as (id, path, duration)."""
    corpus = batching.read_corpus(shared("data/an4"))
    files = {path.stem: path for path in shared("data/an4/wav").rglob("*.flac")}
    rows = zip(corpus.ids, corpus.lengths.tolist(), strict=True)
    return [(Path(name).name, files[Path(name).name], seconds) for name, seconds in rows][::9][:100]


@pytest.fixture(scope="session")
def shar_folders(an4, tmp_path_factory):
    """Two corpora of four shards each, so uneven that one rank runs out early."""
    lhotse, folders = need("lhotse"), []
    for part, size in (an4[:61], 20), (an4[61:], 12):
        recordings = (lhotse.Recording.from_file(path, name) for name, path, _ in part)
        cuts = lhotse.CutSet.from_cuts(recording.to_cut() for recording in recordings)
        folders.append(tmp_path_factory.mktemp("shar"))
        cuts.to_shar(folders[-1], {"recording": "flac"}, shard_size=size)
    return folders


@pytest.fixture(scope="session")
def tar_files(an4, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tars")
    with need("webdataset").ShardWriter(f"{folder}/%02d.tar", maxcount=13, verbose=0) as writer:
        for name, path, seconds in an4:
            writer.write({"__key__": name, "flac": path.read_bytes(), "duration.txt": str(seconds)})
    return sorted(map(str, folder.iterdir()))


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    library = need("datasets")
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    return library


@pytest.fixture
def parquet_files(an4, datasets, tmp_path):
    rows = [{"id": name, "flac": path.read_bytes(), "duration": s} for name, path, s in an4]
    for start in range(0, len(rows), 25):
        datasets.Dataset.from_list(rows[start : start + 25]).to_parquet(
            tmp_path / f"{start}.parquet"
        )
    return sorted(map(str, tmp_path.glob("*.parquet")))


@pytest.fixture
def streaming(datasets, tmp_path):
    """The items of ``support`` in four files of very different sizes."""
    from tests.stream.support import ITEMS

    paths = []
    for start, end in (0, 200), (200, 230), (230, 380), (380, 400):
        paths.append(str(path := tmp_path / f"{start:03}.jsonl"))
        path.write_text("".join(json.dumps(item) + "\n" for item in ITEMS[start:end]))
    return datasets.load_dataset("json", data_files=paths, split="train", streaming=True)
