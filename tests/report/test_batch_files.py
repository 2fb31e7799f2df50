import gzip

import pytest

import batching
from batching.report.batch_files import read_epochs, split_epochs

IDS = ["a", "b", "é"]
CLEAN = '["a", "é"]\n["b"]\n'


def read(tmp_path, content, ids=IDS):
    path = tmp_path / "batches.jsonl"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_epochs([path], ids)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", " \n\n"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "[0, 2]\n[1]\n",
        '[["a", "é"], ["b"]]',
        "[\n [\n  0,\n  2\n ],\n [1]\n]\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == [[[0, 2], [1]]]


def test_a_number_is_an_id_where_ids_are_numbers(tmp_path):
    assert read(tmp_path, '[3, "1"]\n[2]', ["1", "2", "3"]) == [[[2, 0], [1]]]
    with pytest.raises(ValueError, match="the id 0 is not in the corpus"):
        read(tmp_path, "[0, 1]", ["1", "2", "3"])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('["x"]', "the id 'x' is not in the corpus"),
        ("[3]", "no position 3"),
        ("[-1]", "no position -1"),
        ("[]", "the batch is empty"),
        *(
            (line, "expected one JSON list")
            for line in ("['a']", '["a"', '[["a"]]', "[true]", "[1.0]", '{"a": 1}', '"a"')
        ),
        pytest.param("[" * 100_000, "expected one JSON list", id="nested"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, words):
    with pytest.raises(ValueError, match=f"batches.jsonl, line 3: {words}"):
        read(tmp_path, f'["a"]\n\n{line}\n')


def test_an_empty_file_is_refused(tmp_path):
    with pytest.raises(ValueError, match="no batches"):
        read(tmp_path, "\n")


@pytest.mark.parametrize("spec", ["random", "sorted", "bucket", "alternated", "auto"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_joined_epochs_are_told_apart(lengths, spec, drop_last):
    sampler = batching.create(spec, lengths, batch_size=7, drop_last=drop_last)
    epochs = [list(sampler) for _ in range(3)]
    assert split_epochs([batch for epoch in epochs for batch in epoch]) == epochs


def test_repeats_within_an_epoch_do_not_make_two(lengths):
    epoch = list(batching.RandomBatchSampler(lengths, batch_size=8))
    evened_out = [*epoch, *epoch[:2]]
    drawn = (batching.RandomSource(0).uniform(600) * 600).astype(int).reshape(-1, 8).tolist()
    assert split_epochs(evened_out) == [evened_out]
    assert split_epochs(drawn) == [drawn]
