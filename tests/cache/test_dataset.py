import json
import multiprocessing
import os
import pickle
import shutil
import signal
import stat
import subprocess
import sys
import threading
import time
import warnings
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import batching
from batching.core.item_trials import tried_indices
from tests.support import ROOT, need

lmdb = need("lmdb")
from batching.cache import CachedDataset, codec  # noqa: E402

PLENTY = 10**10
pytestmark = pytest.mark.filterwarnings("error:the cache")


class Logged:
    """Notes each item that it prepares in a file, from whichever process."""

    def __init__(self, log, count=40, size=100, delay=0.0):
        self.log, self.count, self.size, self.delay = log, count, size, delay
        log.touch()

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        with self.log.open("a") as file:
            file.write(f"{index}\n")
        time.sleep(self.delay)
        return self.item(index)

    def item(self, index):
        return np.full(self.size + index % 7 * self.size // 3, index, np.int32)

    def prepared(self):
        return sorted(map(int, self.log.read_text().split()))


class Unreadable(list):
    """A dataset whose items can come only from the cache."""

    def __getitem__(self, index):
        raise OSError("the recording is gone")


def cache(source, folder, key="k", max_bytes=PLENTY, **options):
    return CachedDataset(source, folder / "cache", key=key, max_bytes=max_bytes, **options)


def each_once_after_trials(source):
    """Whether no item was prepared twice, apart from the few that construction tries."""
    tried = tried_indices(len(source))
    others = [index for index in range(len(source)) if index not in tried]
    return [index for index in source.prepared() if index not in tried] == others


def read_all(cached, order=None):
    for index in range(len(cached)) if order is None else order:
        assert np.array_equal(cached[index], cached.dataset.item(index))


def start(method, target, *arguments):
    process = multiprocessing.get_context(method).Process(target=target, args=arguments)
    process.start()
    return process


def status(process):
    process.join(120)
    process.kill()
    return process.exitcode


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 0.35, 0.65, 1.1])
def test_the_hit_rate_is_the_share_held(tmp_path, share):
    source = Logged(tmp_path / "log", count=1000, size=500)
    limit = share * sum(source.item(index).nbytes for index in range(1000))
    cached, sampler = (
        cache(source, tmp_path, max_bytes=limit),
        batching.create("random", [1] * 1000, batch_size=10),
    )
    read_all(cached, sampler.plan(0).indices)
    usage = cached.usage()
    before = len(source.prepared())
    read_all(cached, sampler.plan(1).indices)
    assert len(source.prepared()) - before == 1000 - usage.items
    assert usage.share == pytest.approx(min(share, 1), abs=0.02)
    assert usage.bytes <= limit
    assert cached.usage() == usage


def test_a_huge_item_does_not_end_the_filling_and_a_higher_limit_resumes_it(tmp_path):
    items = [bytes(5000), b"a", b"b"]
    cached = cache(items, tmp_path, max_bytes=1000)
    assert list(cached) == items
    assert cached.usage().items == 2
    assert list(cache(items, tmp_path)) == items
    assert cached.usage().items == 3


def test_a_key_names_its_own_items(tmp_path):
    assert cache(["old"], tmp_path, "../a/b")[0] == "old"
    assert cache(["new"], tmp_path, "../a/c")[0] == "new"
    assert cache(Unreadable([0]), tmp_path, "../a/b")[0] == "old"
    assert cache(["pickled"], tmp_path, "../a/b", codec=pickle)[0] == "pickled"
    assert os.listdir(tmp_path) == ["cache"]
    with pytest.raises(ValueError, match=r"1 items, but this one has 2: change the key"):
        cache(["x", "y"], tmp_path, "../a/b")


class Noisy(list):
    def __init__(self, noise, wrap=lambda values: values):
        super().__init__(range(100))
        self.noise, self.wrap, self.random = noise, wrap, np.random.default_rng(0)

    def __getitem__(self, index):
        return self.wrap(1 + self.noise * self.random.random(4))


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda values: {"audio": values, "text": "a"}, {}),
        (lambda values: values.tolist(), {}),
        (lambda values: SimpleNamespace(audio=values), {"codec": pickle}),
    ],
)
def test_random_items_are_refused_and_rounding_is_not(tmp_path, wrap, options):
    with pytest.raises(ValueError, match="item 0 differs each time it is read"):
        cache(Noisy(0.01, wrap), tmp_path, **options)
    list(cache(Noisy(1e-7, wrap), tmp_path, **options))
    assert cache(Noisy(2e-7, wrap), tmp_path, **options).usage().items == 100


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([np.zeros((5, 40))] * 100, [np.zeros((5, 80))] * 100),
        ([np.zeros(5, "float32")] * 100, [np.zeros(5, "float64")] * 100),
        (list(range(100)), [*range(80), *range(100, 120)]),
        ([(np.ones(3), "old")] * 100, [(np.ones(3), "new")] * 100),
    ],
)
def test_other_items_under_an_old_key_are_refused(tmp_path, old, new):
    list(cache(old, tmp_path))
    with pytest.raises(ValueError, match="differs from the item stored .* change the key"):
        cache(new, tmp_path)


def test_two_datasets_may_not_share_a_key_before_either_is_read(tmp_path):
    cache(["dev"] * 9, tmp_path)
    with pytest.raises(ValueError, match="change the key"):
        cache(["test"] * 9, tmp_path)


def test_a_partly_filled_cache_is_tried_on_the_items_that_it_holds(tmp_path):
    cached = cache(Unreadable(range(1000)), tmp_path)
    cached.dataset = ["old"] * 1000
    cached[501]
    with pytest.raises(ValueError, match="item 501 differs"):
        cache(["new"] * 1000, tmp_path)


def test_only_the_owner_may_read_a_cache_also_one_that_was_open(tmp_path):
    def modes(*paths):
        return {stat.S_IMODE(path.stat().st_mode) for path in paths}

    folder = cache([1], tmp_path).folder
    assert modes(folder.parent, *folder.parent.rglob("*")) == {0o700, 0o600}
    folder.chmod(0o755)
    (folder / "items.mdb").chmod(0o644)
    cache([1], tmp_path)
    assert modes(folder, folder / "items.mdb") == {0o700, 0o600}


def test_a_deleted_cache_starts_empty(tmp_path):
    old = cache(["old"], tmp_path)
    assert old[0] == "old"
    shutil.rmtree(old.folder)
    with pytest.warns(RuntimeWarning, match="failed"):
        assert old[0] == "old"
    assert cache(["new"], tmp_path)[0] == "new"


def run_job(source, folder, order):
    read_all(cache(source, folder), order)


def test_concurrent_jobs_prepare_each_item_once(tmp_path):
    source = Logged(tmp_path / "log", delay=0.005)
    orders = range(40), range(40), range(39, -1, -1)
    jobs = [start("fork", run_job, source, tmp_path, order) for order in orders]
    assert [status(job) for job in jobs] == [0, 0, 0]
    assert each_once_after_trials(source)


def test_threads_prepare_each_item_once(tmp_path):
    source = Logged(tmp_path / "log", delay=0.002)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run_job(source, tmp_path, None), range(4)))
    assert each_once_after_trials(source)


@pytest.mark.slow
def test_a_spawned_worker_shares_the_cache_and_may_grow_its_map(tmp_path):
    source = Logged(tmp_path / "log", count=12, size=1 << 20)
    cached = cache(Unreadable(range(12)), tmp_path)
    cached.dataset = source
    read_all(cached, [0])
    assert status(start("spawn", read_all, cached)) == 0
    read_all(cached)
    assert cached.usage().bytes > 1 << 26
    assert source.prepared() == list(range(12))
    shutil.rmtree(cached.folder)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_forked_loader_workers_fill_what_the_parent_has_open(tmp_path):
    torch = need("torch")
    source = Logged(tmp_path / "log")
    cached = cache(source, tmp_path)
    read_all(cached, [3])
    options = {"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"}
    for _ in range(2):
        found = [int(item[0]) for item in torch.utils.data.DataLoader(cached, **options)]
        assert found == list(range(40))
    read_all(cached)
    assert each_once_after_trials(source)


def test_forking_while_a_thread_writes(tmp_path):
    source = Logged(tmp_path / "log", count=300)
    cached = cache(source, tmp_path)
    writer = threading.Thread(target=read_all, args=(cached,))
    writer.start()
    children = [start("fork", read_all, cached) for _ in range(3)]
    writer.join()
    assert [status(child) for child in children] == [0, 0, 0]
    assert each_once_after_trials(source)


def die_inside_a_transaction(cached):
    def half_write(transaction):
        transaction.put((5).to_bytes(8, "big"), b"half")
        os.kill(os.getpid(), signal.SIGKILL)

    with cached._store.claim(5):
        cached._store._run(half_write, write=True)


def test_killed_writers_leave_no_wrong_item_and_no_lock(tmp_path):
    source = Logged(tmp_path / "log", count=400, size=5000)
    cached = cache(source, tmp_path)
    assert status(start("fork", die_inside_a_transaction, cached)) == -signal.SIGKILL
    for wanted in 10, 50, 120, 200:
        writer = start("fork", read_all, cached)
        while len(source.prepared()) < wanted and writer.is_alive():
            time.sleep(0.001)
        writer.kill()
        writer.join()
    read_all(cached)
    usage = cached.usage()
    assert usage.items == 400
    assert usage.bytes == sum(len(codec.dumps(source.item(index))) for index in range(400))


def fill_a_small_disk(folder, room):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    items = [bytes([index]) * 9000 for index in range(40)]
    with pytest.warns(RuntimeWarning, match="failed") as caught:
        cached = cache(items, folder)
        assert list(cached) == list(cached) == items
    assert len(caught) == 1


@pytest.mark.parametrize("room", [0, 5000, 9000, 100_000])
def test_a_full_disk_warns_once_and_yields_right_items(tmp_path, room):
    assert status(start("fork", fill_a_small_disk, tmp_path, room)) == 0
    items = [bytes([index]) * 9000 for index in range(40)]
    cached = cache(items, tmp_path)
    assert (cached.usage().items > 0) == (room == 100_000)
    assert list(cached) == items
    assert cached.usage().items == 40


def test_a_damaged_item_is_prepared_again_and_mended(tmp_path):
    items = [b"A" * 5000]
    cached = cache(Unreadable(items), tmp_path)  # so that the file holds no sample of the item
    cached.dataset = items
    cached[0]
    usage, path = cached.usage(), cached.folder / "items.mdb"
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(b"A" * 100))
        file.write(b"B")
    with pytest.warns(RuntimeWarning, match="item 0 fails its checksum"):
        assert cached[0] == items[0]
    assert cache(Unreadable([0]), tmp_path)[0] == items[0]
    assert cached.usage() == usage


def read_what_survives(items, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert list(cache(items, folder)) == items


@pytest.mark.parametrize("kept", [0.01, 0.3, 0.9])
def test_a_file_cut_short_neither_crashes_nor_misleads(tmp_path, kept):
    items = [bytes([index]) * 9000 for index in range(250)]
    cached = cache(items, tmp_path)
    list(cached)
    path = cached.folder / "items.mdb"
    os.truncate(path, int(kept * path.stat().st_size))
    assert status(start("fork", read_what_survives, items, tmp_path)) == 0


def test_foreign_files_and_versions_are_refused(tmp_path):
    path = cache([1], tmp_path).folder / "items.mdb"
    with lmdb.open(str(path), subdir=False, lock=False) as file, file.begin(write=True) as change:
        change.put(b"header", json.dumps({"version": 2}).encode())
    with pytest.raises(ValueError, match="has version 2"):
        cache([1], tmp_path)
    path.unlink()
    path.write_bytes(b"x" * 20_000)
    with pytest.raises(ValueError, match=r"is damaged.*delete it"):
        cache([1], tmp_path)


def test_an_error_of_the_dataset_passes_through_and_frees_the_item(tmp_path):
    class Flaky(list):
        def __getitem__(self, index):
            if self.count("missing"):
                raise OSError("no such recording")
            return "fine"

    cached = cache(Flaky(["missing"]), tmp_path)
    with pytest.raises(OSError, match="no such recording"):
        cached[0]
    cached.dataset[0] = "restored"
    assert cached[0] == "fine"


def test_indices_are_those_of_a_list(tmp_path):
    cached = cache(["a", "b"], tmp_path)
    assert [cached[-1], cached[np.int64(1)], cached.usage().items] == ["b", "b", 1]
    for index, error in (2, IndexError), (-3, IndexError), (1.0, TypeError):
        with pytest.raises(error):
            cached[index]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (iter([1]), {}, "dataset must have len"),
        ([1], {"key": ""}, "key must be text"),
        ([1], {"key": 3}, "key must be text"),
        ([1], {"max_bytes": "1GB"}, "max_bytes must be a number"),
        ([1], {"codec": "pickle"}, "codec must have"),
    ],
)
def test_bad_options_are_refused(tmp_path, source, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cache(source, tmp_path, **options)


def test_a_file_is_no_directory(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(NotADirectoryError):
        cache([1], tmp_path)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
numeric = arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0))
nested = st.recursive(
    leaves | numeric | numeric.map(np.transpose) | st.just(np.float32(1.5)),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)


@pytest.mark.slow
@settings(max_examples=60)
@given(nested)
def test_items_come_back_with_their_types(item):
    assert repr(codec.loads(codec.dumps(item))) == repr(item)


@pytest.mark.slow
def test_tensors_come_back_as_writable_copies(tmp_path):
    torch = need("torch")
    kinds = torch.float16, torch.bfloat16, torch.bool, torch.int64
    item = [torch.arange(6).view(2, 3).T.to(kind) for kind in kinds] + [torch.tensor(2.0)]
    cached = cache([item], tmp_path)
    cached[0]
    cached[0][0].zero_()
    torch.testing.assert_close(cached[0], item, rtol=0, atol=0)


@pytest.mark.parametrize("value", [Fraction(1, 3), OrderedDict(a=1), np.array([None])])
def test_other_objects_need_a_codec(tmp_path, value):
    items = [{"x": [value]}]
    with pytest.raises(TypeError, match=r"item 0: item\['x'\]\[0\] is a .*codec=pickle"):
        cache(items, tmp_path)[0]
    cache(items, tmp_path, codec=pickle)[0]
    copy = pickle.loads(pickle.dumps(cache(Unreadable([0]), tmp_path, codec=pickle)))
    assert repr(copy[0]) == repr(items[0])


def test_importing_loads_no_framework():
    code = "import sys, batching.cache, batching.timing; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
