from itertools import chain, islice

import pytest

from tests.adapters.support import example
from tests.stream.support import ITEMS, check_resuming, ids, load, make, stateful, stored
from tests.support import need

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings(
        "ignore:in a stream", "ignore:This DataLoader", "ignore:'set_vital'"
    ),
    pytest.mark.filterwarnings("error:the source's own state"),
]


def test_the_docs_example_gives_each_file_once_over_ranks_and_workers(
    parquet_files, an4, monkeypatch
):
    found = []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in 0, 1:
        monkeypatch.setenv("RANK", str(rank))
        given = {"parquet_files": parquet_files, "rank": rank, "world_size": 2}
        stream = example("streams.md", "Streaming datasets", **given)["stream"]
        found += [(row["id"], row["flac"]) for row in chain(*load(stream, 2))]
    assert sorted(found) == sorted((name, path.read_bytes()) for name, path, _ in an4)


def by_node(source):
    return need("datasets.distributed").split_dataset_by_node(source, 1, 3)


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        (lambda source: source, 2),
        (lambda source: source.shuffle(seed=1, buffer_size=20), 0),
        (lambda source: source.filter(lambda item: item["id"] % 2), 0),
        (lambda source: source.map(lambda rows: rows, batched=True, batch_size=7), 0),
        (by_node, 0),
    ],
)
def test_it_resumes_in_any_epoch(streaming, change, workers):
    options = {"strategy": "sorted", "budget": 800, "buffer_size": 50}
    check_resuming(lambda: stateful(make(change(streaming), **options), workers), every=19)


def test_resuming_reads_two_buffers_at_most_however_often_and_late(datasets):
    read = []
    rows = datasets.Dataset.from_list(ITEMS).to_iterable_dataset(num_shards=3)
    source = rows.map(lambda item: read.append(item["id"]) or item)
    whole, found, state = ids(make(source, strategy="sorted", buffer_size=20)), [], None
    while len(found) < len(whole):
        stream = make(source, strategy="sorted", buffer_size=20)
        if state:
            stream.load_state_dict(state)
        read.clear()
        found += ids(islice(batches := iter(stream), 1))
        assert len(read) <= 2 * 20
        found += ids(islice(batches, 6))
        state = stored(stream.state_dict())
    assert found == whole


def test_the_set_that_was_passed_in_is_left_alone(streaming):
    stream = make(streaming)
    stream.set_epoch(5)
    next(iter(stream))
    assert streaming.epoch == 0
