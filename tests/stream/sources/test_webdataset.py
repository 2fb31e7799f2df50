import copy
from itertools import chain

import pytest

from tests.adapters.support import example
from tests.stream.support import check_resuming, load, stateful
from tests.support import need

wds = need("webdataset")
from batching.torch import BatchedStream  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


def names(batches):
    return [[sample["__key__"] for sample in batch] for batch in batches]


def make(source, **options):
    options |= {"strategy": "sorted", "budget": 20, "buffer_size": 12}
    return BatchedStream(source, lambda sample: float(sample["duration.txt"]), **options)


def test_the_docs_example_gives_each_file_once_over_ranks_and_workers(tar_files, an4, monkeypatch):
    stream, found = example("streams.md", "WebDataset", tar_files=tar_files)["stream"], []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        found += [(sample["__key__"], sample["flac"]) for sample in chain(*load(stream, 2))]
    assert sorted(found) == sorted((name, path.read_bytes()) for name, path, _ in an4)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, True)])
def test_seeded_shuffles_resume_in_any_epoch(tar_files, workers, persistent):
    def new_loader():
        source = wds.WebDataset(tar_files, shardshuffle=100, detshuffle=True, seed=0)
        stream = make(source.compose(wds.detshuffle(10, 5)))
        return stateful(stream, workers, persistent_workers=persistent)

    first, second, _ = check_resuming(new_loader, names, every=19)
    assert set(chain(*first[:4])) != set(chain(*second[:4]))


def test_a_shuffle_by_the_clock_cannot_resume(tar_files):
    stream = make(wds.WebDataset(tar_files, shardshuffle=False).shuffle(100))
    batches = iter(stream)
    next(batches)
    stream.load_state_dict(stream.state_dict())
    with pytest.raises(ValueError, match="The source must repeat its order"):
        next(iter(stream))


def test_its_stages_tell_a_wrong_set_up(tar_files, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    for options, sharded, message in [
        ({}, True, "pass nodesplitter=webdataset.split_by_node"),
        ({"nodesplitter": wds.split_by_node}, False, "splits them again"),
        ({"nodesplitter": None}, None, "pass sharded=True if"),
        ({"resampled": True}, False, "splits them again"),
    ]:
        with pytest.raises(ValueError, match=message):
            next(
                iter(
                    make(wds.WebDataset(tar_files, shardshuffle=False, **options), sharded=sharded)
                )
            )


def test_a_worker_that_inherits_no_rank_splits_as_its_parent_would(tar_files, an4, monkeypatch):
    found = []
    for rank in "01":
        source = wds.WebDataset(tar_files, nodesplitter=wds.split_by_node, shardshuffle=False)
        with monkeypatch.context() as parent:
            parent.setenv("RANK", rank)
            parent.setenv("WORLD_SIZE", "2")
            as_spawned = copy.deepcopy(make(source))  # it goes the way of a pickle
        found += chain(*names(load(as_spawned, 1)))
    assert sorted(found) == sorted(name for name, _, _ in an4)
