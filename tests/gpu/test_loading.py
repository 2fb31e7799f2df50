"""Pinned memory, the resident store, and a process group on the device's own backend."""

from datetime import timedelta

import pytest

import batching
from tests.adapters.support import loopback
from tests.gpu.support import DEVICE, LENGTHS, ON_GPU, new_items, torch

pad_sequence = torch.nn.utils.rnn.pad_sequence
from batching.torch import BatchedStream, Loader, ResidentStore, unpack  # noqa: E402
from batching.torch.distributed import cpu_group, timeout_of  # noqa: E402

ITEMS = new_items()
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument is set")


def new_sampler():
    return batching.RandomBatchSampler(LENGTHS, batch_size=4)


def padded_items(indices):
    return pad_sequence([ITEMS[index] for index in indices], batch_first=True)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loader_pins_padded_batches(workers):
    loader = Loader(ITEMS, new_sampler(), pin_memory=True, num_workers=workers)
    for (padded, _), indices in zip(loader, new_sampler(), strict=True):
        assert padded.is_pinned() == ON_GPU
        assert torch.equal(padded.to(DEVICE, non_blocking=True).cpu(), padded_items(indices))
    assert loader.meter.result().padding > 0


def test_a_loader_pins_packed_rows():
    loader = Loader(ITEMS, batching.PackedBatchSampler(LENGTHS, budget=160), pin_memory=True)
    seen = []
    for rows, packing in loader:
        assert rows.is_pinned() == ON_GPU
        for item, index in zip(unpack(rows.to(DEVICE), packing), loader.indices, strict=True):
            assert torch.equal(item.cpu(), ITEMS[index])
        seen += loader.indices
    assert sorted(seen) == list(range(len(ITEMS)))


def test_a_loader_pins_a_streams_batches():
    stream = BatchedStream(ITEMS, len, batch_size=4, strategy="sorted")
    seen = []
    for padded, lengths in Loader(stream, pin_memory=True):
        assert padded.is_pinned() == ON_GPU
        seen += lengths.tolist()
    assert sorted(seen) == sorted(LENGTHS)


@pytest.mark.parametrize("max_bytes", [None, 10_000])
def test_the_resident_store_gives_the_padded_items_on_the_device(max_bytes):
    store = ResidentStore(ITEMS, DEVICE, max_bytes=max_bytes)
    assert (store.share == 1) if max_bytes is None else (0 < store.share < 1)
    for (padded, lengths), indices in zip(store.loader(new_sampler()), new_sampler(), strict=True):
        assert padded.device == DEVICE
        assert torch.equal(padded.cpu(), padded_items(indices))
        assert lengths.tolist() == [LENGTHS[index] for index in indices]


def test_the_group_for_messages_waits_as_long_as_the_devices_group(monkeypatch):
    dist = torch.distributed
    for name in "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME":
        monkeypatch.setenv(name, loopback()["GLOO_SOCKET_IFNAME"])
    patience = timedelta(hours=3)
    alone = {"store": dist.HashStore(), "rank": 0, "world_size": 1}
    dist.init_process_group("nccl" if ON_GPU else "gloo", timeout=patience, **alone)
    try:
        assert dist.get_backend(cpu_group()) == "gloo"
        assert timeout_of(cpu_group()) == patience
    finally:
        dist.destroy_process_group()
