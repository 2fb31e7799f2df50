import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batching
from batching.timing import StallMeter
from tests.support import need

torch = need("torch")
from batching.torch import ResidentStore, pad_collate  # noqa: E402


def ragged(lengths, shape=(3,), dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(1, 99, (n, *shape), generator=generator).to(dtype) for n in lengths]


def assert_same(ours, theirs):
    for found, wanted in zip(ours, theirs, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert ours[0].is_contiguous()


@settings(max_examples=150)
@given(
    lengths=st.lists(st.sampled_from([0, 1, 2, 5, 9, 40]), min_size=1, max_size=8),
    shape=st.sampled_from([(), (3,), (4, 5)]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.uint16]),
    max_bytes=st.none() | st.integers(0, 400),
    options=st.sampled_from([{}, {"pad_value": 7}, {"pad_to_multiple": 4}]),
    as_on_a_gpu=st.booleans(),
    data=st.data(),
)
def test_batches_equal_those_of_pad_collate(
    lengths, shape, dtype, max_bytes, options, as_on_a_gpu, data
):
    items = ragged(lengths, shape, dtype)
    store = ResidentStore(items, max_bytes=max_bytes, **options)
    if as_on_a_gpu:
        store._bytes = None  # a GPU's way of gathering, here on the CPU
    batch = data.draw(st.lists(st.integers(0, len(items) - 1), min_size=1, max_size=6))
    assert_same(store[batch], pad_collate([items[index] for index in batch], **options))
    assert max_bytes is None or store.nbytes <= max_bytes


def test_an_upload_in_several_blocks_keeps_the_order(monkeypatch):
    monkeypatch.setattr("batching.torch.resident._UPLOAD_BYTES", 1001)
    items = ragged([1, 2, 3] * 250)
    assert_same(ResidentStore(items)[range(750)], pad_collate(items))


def test_the_host_never_holds_what_goes_to_a_device():
    class Source:
        def __len__(self):
            return 100

        def __getitem__(self, index):
            return np.ones((1000, 250), "float32")  # 1 MB, which tracemalloc sees

    tracemalloc.start()
    store = ResidentStore(Source(), "meta")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert store.nbytes == 100e6 and peak < 60e6


def test_only_items_beyond_the_limit_are_read_again():
    reads = []

    class Source(list):
        def __getitem__(self, index):
            reads.append(index)
            return super().__getitem__(index)

    store = ResidentStore(Source(ragged([2] * 10)), max_bytes=4 * 2 * 3 * 4)
    assert (store.share, store.nbytes, len(store)) == (0.4, 96, 10)
    reads.clear()
    store[[3, 0]], store[[9, 1, 4]]
    assert reads == [9, 4]


@pytest.mark.parametrize("augment", [lambda x: x + torch.rand(1), lambda x: x.add_(1)])
def test_random_items_are_refused(augment):
    class Augmented(list):
        def __getitem__(self, index):
            return augment(super().__getitem__(index))

    with pytest.raises(ValueError, match="item 0 differs each time it is read"):
        ResidentStore(Augmented(ragged([2] * 10)))


def test_changing_a_batch_or_the_source_leaves_the_store_alone():
    items = ragged([2, 4])
    store, wanted = ResidentStore(items), pad_collate(items)
    for tensor in (*store[[0, 1]], *store[[1]], *items):
        tensor.zero_()
    assert_same(store[[0, 1]], wanted)


@pytest.mark.filterwarnings("error")
def test_takes_read_only_arrays_lists_and_any_kind_of_indices():
    frozen = np.arange(3)
    frozen.flags.writeable = False
    store = ResidentStore([frozen, np.arange(2)[::-1], [7], []])
    for indices in [0, 1, 2, 3], (0, 1, 2, 3), np.arange(4, dtype=np.uint8), torch.arange(4):
        assert store[indices][0].tolist() == [[0, 1, 2], [1, 0, 0], [7, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("max_bytes", [None, 30])
def test_batches_are_on_the_device_and_lengths_on_the_cpu(max_bytes):
    padded, lengths = ResidentStore(ragged([2, 4]), "meta", max_bytes=max_bytes)[[0, 1]]
    assert (padded.device.type, padded.shape, lengths.tolist()) == ("meta", (2, 4, 3), [2, 4])


def test_the_loader_follows_the_sampler_from_epoch_to_epoch():
    lengths = list(range(1, 21))
    sampler = batching.RandomBatchSampler(lengths, batch_size=4)
    meter = StallMeter(ResidentStore(ragged(lengths)).loader(sampler))
    assert len(meter) == 5
    for epoch in range(2):
        assert [(found - 1).tolist() for _, found in meter] == list(sampler.plan(epoch))
    assert meter.result().computing_padding is not None


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        ([], {}, ValueError, "empty"),
        ([(np.ones(2), 1)], {}, TypeError, "item 0 is a tuple.*one field"),
        ([np.ones(2), np.array(["a"])], {}, TypeError, "item 1"),
        ([np.ones((2, 3)), np.ones((2, 4))], {}, ValueError, r"item 1 has rows of shape \(4,\)"),
        ([np.ones(2), np.ones(2, int)], {}, ValueError, "item 1.*int64"),
        ([np.ones(2, np.uint8)], {"pad_value": -100}, ValueError, "does not fit"),
        ([np.ones(2)], {"max_bytes": -1}, ValueError, "max_bytes"),
    ],
)
def test_bad_features_are_refused(items, options, error, message):
    with pytest.raises(error, match=message):
        ResidentStore(items, **options)


@pytest.mark.parametrize(
    ("batch", "error"),
    [([2], IndexError), ([-1], IndexError), ([], TypeError), ([0.0], TypeError), (0, TypeError)],
)
def test_bad_batches_are_refused(batch, error):
    with pytest.raises(error, match=r"no item|batch must"):
        ResidentStore(ragged([1, 2]))[batch]
