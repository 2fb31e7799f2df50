"""Atomic writes to paths that are not plain files."""

import os

import pytest

from batching._files import atomic_path


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="Windows has no such pipes")
def test_a_pipe_gets_the_bytes_and_stays_a_pipe(tmp_path):
    pipe = tmp_path / "words.tsv"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_path(pipe) as scratch:
            scratch.write_bytes(b"words")
        assert reader.read() == b"words"
    assert pipe.is_fifo() and list(tmp_path.iterdir()) == [pipe]


def test_a_link_stays_and_its_file_is_replaced(tmp_path):
    file, link = tmp_path / "file", tmp_path / "link.png"
    file.write_text("old")
    link.symlink_to(file)
    with atomic_path(link) as scratch:
        scratch.write_text("new")
        assert scratch.suffix == ".png" and file.read_text() == "old"
    assert link.is_symlink() and file.read_text() == "new"
