from dataclasses import dataclass

import numpy as np
import pytest

from batching.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder; it must succeed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        result = Result(main(list(map(str, arguments))), *capsys.readouterr())
        assert result.status == status, result.err
        return result

    return run


@pytest.fixture
def table(tmp_path):
    """``corpus.tsv`` with the ids u0 to u299, and its lengths."""
    lengths = np.random.RandomState(0).uniform(1, 10, 300).round(2)
    rows = "".join(f"u{i}\t{length}\n" for i, length in enumerate(lengths))
    (tmp_path / "corpus.tsv").write_text("id\tduration\n" + rows)
    return lengths
