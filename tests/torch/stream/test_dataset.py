import copy
import json
import multiprocessing
import sys
from itertools import chain
from operator import itemgetter

import pytest

from tests.support import need, python_blocks, run_examples

torch = need("torch")
DataLoader = torch.utils.data.DataLoader
BatchedStream = need("batching.torch.stream").BatchedStream
EvenSteps = need("batching.torch.stream").EvenSteps

pytestmark = pytest.mark.filterwarnings("ignore:in a stream with", "ignore:This DataLoader will")
ITEMS = [{"id": n, "tokens": [1.0 + n % 3] * (1 + n * 7 % 40)} for n in range(400)]
EVERY = list(range(len(ITEMS)))


def token_count(item):
    return len(item["tokens"])


def labelled_by_epoch(epoch):
    return ({**item, "id": epoch} for item in ITEMS)


def make(source=ITEMS, **options):
    return BatchedStream(source, token_count, budget=200, buffer_size=90, **options)


def ids(loader):
    return [list(map(itemgetter("id"), batch)) for batch in loader]


def load(stream, workers=0, **options):
    return DataLoader(stream, batch_size=None, collate_fn=list, num_workers=workers, **options)


@pytest.fixture
def shards(tmp_path, monkeypatch):
    """Four files of very different sizes."""
    datasets = need("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    paths = []
    for start, end in (0, 200), (200, 230), (230, 380), (380, 400):
        paths.append(path := tmp_path / f"{start:03}.jsonl")
        path.write_text("".join(json.dumps(item) + "\n" for item in ITEMS[start:end]))
    return list(map(str, paths))


@pytest.fixture
def streaming(shards):
    return need("datasets").load_dataset("json", data_files=shards, split="train", streaming=True)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_epochs_are_whole_fresh_and_selectable(streaming, workers, persistent):
    stream = make(streaming.shuffle(seed=1, buffer_size=20), sharded=True)
    loader = load(stream, workers, persistent_workers=persistent)
    first, second = ids(loader), ids(loader)
    assert sorted(chain(*first)) == sorted(chain(*second)) == EVERY
    assert set(map(frozenset, first)) != set(map(frozenset, second))
    stream.set_epoch(1)
    assert ids(loader) == second


def test_the_source_learns_each_epoch_also_after_a_break_or_with_other_workers():
    stream = copy.deepcopy(make(labelled_by_epoch, sharded=False))
    assert set(chain(*ids(load(stream)))) == {0}
    assert next(iter(load(stream, 2)))[0]["id"] == 1
    assert set(chain(*ids(load(stream, 3)))) == {2}
    assert set(chain(*ids(load(stream, 1)))) == {3}


def test_an_unsharded_source_is_split_among_ranks_and_workers():
    shares = [
        ids(load(make(sharded=False, rank=rank, world_size=3), workers))
        for rank, workers in enumerate([0, 2, 3])
    ]
    assert sorted(chain(*chain(*shares))) == EVERY


def test_set_ups_that_would_double_or_lose_items_are_refused(streaming):
    split = need("datasets.distributed").split_dataset_by_node(streaming, 0, 2)
    ranks = {"rank": 0, "world_size": 2}
    for stream, workers, message in [
        (make(), 2, "pass sharded=True if"),
        (make(**ranks), 0, "pass sharded=True if"),
        (make(sharded=True), 2, "pass sharded=False"),
        (make(streaming, sharded=False), 2, "lost or doubled"),
        (make(streaming, sharded=True, **ranks), 0, "split_dataset_by_node"),
        (make(split, sharded=False, **ranks), 0, "lost or doubled"),
    ]:
        batches = None
        with pytest.raises(ValueError, match=message):
            next(batches := iter(load(stream, workers)))
        if workers:
            batches._shutdown_workers()  # or collecting the traceback waits for them


def test_bad_arguments():
    with pytest.raises(TypeError, match="anew in each epoch, which a generator cannot"):
        make(item for item in ITEMS)
    with pytest.raises(TypeError, match="world_size must be a whole number"):
        make(rank=1)
    with pytest.raises(ValueError, match="rank must be below"):
        make(rank=2, world_size=2)


def test_one_process_gets_every_batch_with_weight_one():
    assert list(EvenSteps(["a", None])) == [("a", 1.0), (None, 1.0)]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(0.0, dtype=torch.float64))

    def forward(self, tokens, lengths):
        return (self.scale - tokens.sum() / lengths.sum()) ** 2


def test_the_docs_examples(shards):
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    names = {"rank": 0, "world_size": 1, "model": model, "optimizer": optimizer}
    run_examples("docs/streams.md", shards=shards, **names)
    assert model.scale.item() == pytest.approx(2, abs=0.3)


def run_rank(rank, folder, source, inherited):
    """The docs' loop under DDP, then the corner cases; writes what reached the model."""
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model, seen = torch.nn.parallel.DistributedDataParallel(Model()), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    names = {"source": source, "rank": rank, "world_size": 2, "DataLoader": DataLoader}
    names |= {"model": model, "optimizer": optimizer, "BatchedStream": BatchedStream}
    names["pad_collate"] = need("batching.torch").pad_collate
    model.register_forward_pre_hook(
        lambda *_: seen.append([names["epoch"], names["batch"]["id"].tolist(), names["weight"]])
    )
    exec(python_blocks("docs/streams.md")[-1], names)
    result = {
        "seen": seen,
        "scale": model.module.scale.item(),
        "idle": names["steps"].idle,
        "empty": list(EvenSteps(["a", "b"] if rank else [])),
        "epochs": [next(iter(inherited))[0]["id"] for _ in range(3)],
        "nothing": list(EvenSteps([])),
        "forked": ids(load(make(sharded=False), 2)),
        # Spawning is slow, and only rank 1 would notice if a worker forgot its rank.
        "spawned": ids(
            load(make(sharded=False), 1, multiprocessing_context=["fork", "spawn"][rank])
        ),
    }
    with open(f"{folder}/{rank}.json", "w") as file:
        json.dump(result, file)
    torch.distributed.destroy_process_group()


def test_two_ranks_with_uneven_streams_train_on_each_item_once(streaming, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.optim.SGD(Model().parameters())  # loads much, which the ranks then inherit
    inherited = make(labelled_by_epoch, sharded=False)
    fork = multiprocessing.get_context("fork").Process
    processes = [fork(target=run_rank, args=(n, tmp_path, streaming, inherited)) for n in (0, 1)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(timeout=200)
        process.kill()
    assert [process.exitcode for process in processes] == [0, 0]
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    steps = list(zip(*(rank["seen"] for rank in ranks), strict=True))
    for epoch in 0, 1:
        real = [batch for step in steps for number, batch, w in step if w and number == epoch]
        assert sorted(chain(*real)) == EVERY
    idle = [sum(number == 1 and not w for number, _, w in rank["seen"]) for rank in ranks]
    assert [rank["idle"] for rank in ranks] == idle
    assert min(idle) == 0 < max(idle)

    scale = 0.0  # one process that averages the real batches of each step
    for step in steps:
        tokens = [list(chain(*(ITEMS[i]["tokens"] for i in b))) for _, b, w in step if w]
        scale -= 0.1 * sum(2 * (scale - sum(t) / len(t)) for t in tokens) / len(tokens)
    assert [rank["scale"] for rank in ranks] == pytest.approx([scale, scale], rel=1e-6)

    assert [rank["empty"] for rank in ranks] == [[["a", 0], ["a", 0]], [["a", 2], ["b", 2]]]
    assert [rank["nothing"] for rank in ranks] == [[], []]
    assert [rank["epochs"] for rank in ranks] == [[0, 1, 2]] * 2
    for workers in "forked", "spawned":
        assert sorted(chain(*ranks[0][workers], *ranks[1][workers])) == EVERY
