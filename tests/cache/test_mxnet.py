import numpy as np

from tests.support import need

need("lmdb")
from batching.cache import CachedDataset  # noqa: E402


class Once:
    """Refuses to prepare an item twice, in whichever process."""

    def __init__(self, folder):
        self.folder = folder

    def __len__(self):
        return 8

    def __getitem__(self, index):
        (self.folder / str(index)).touch(exist_ok=False)
        return np.full(3, index, np.float32)


def test_gluon_workers_share_the_cache(tmp_path):
    gluon = need("mxnet").gluon
    cached = CachedDataset(Once(tmp_path), tmp_path / "cache", key="k", max_bytes=1e6)
    for tried in tmp_path.glob("[0-9]"):
        tried.unlink()
    loader = gluon.data.DataLoader(cached, batch_size=2, num_workers=2)
    for _ in range(2):
        assert [row[0] for batch in loader for row in batch.asnumpy()] == list(range(8))


def test_arrays_come_back_as_mxnets(tmp_path):
    nd = need("mxnet").nd
    items = [nd.array([[1, 2]], dtype="int32")]
    CachedDataset(items, tmp_path, key="k", max_bytes=1e6)[0]
    found = CachedDataset(items, tmp_path, key="k", max_bytes=1e6)[0]
    assert (type(found), found.dtype, found.asnumpy().tolist()) == (nd.NDArray, np.int32, [[1, 2]])
