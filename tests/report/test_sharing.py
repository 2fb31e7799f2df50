"""The files of `batching compare` are made to be sent to others."""

import json
import subprocess
import sys

import pytest

from batching.cli import main

SECRETS = ["some.user", "acme", "4111", "talk_time"]


@pytest.fixture
def outputs(tmp_path, capsys):
    folder = tmp_path / "some.user" / "acme"
    rows = "".join(f"u{i},{1 + i % 17 / 2}\n" for i in range(100))
    for run in "old", "new":
        (folder / run).mkdir(parents=True)
        (folder / run / "epoch.jsonl").write_text('["u1", "u2"]\n')
    (folder / "calls.csv").write_text(f"id,talk_time\n{rows}x,my card is 4111\n")
    words = ["compare", folder / "calls.csv", "--column=talk_time", "--skip-bad", "--max-length=8"]
    words += [f"--batches={folder / run / 'epoch.jsonl'}" for run in ("old", "new")]
    words += ["--strategy=random", "--json", "--html", tmp_path / "report.html"]
    assert main(list(map(str, words))) == 0
    printed = capsys.readouterr()
    return {"json": printed.out, "terminal": printed.err, "page": words[-1].read_text("utf-8")}


@pytest.mark.parametrize("form", ["json", "page"])
def test_a_report_has_base_names_and_counts_only(outputs, form):
    assert [secret for secret in SECRETS if secret in outputs[form]] == []
    assert "calls.csv" in outputs[form]
    assert "bad items skipped: 1" in outputs[form]
    assert "10 of 100" in outputs[form]


def test_the_terminal_still_names_the_bad_cell(outputs):
    assert "4111" in outputs["terminal"]


def test_files_of_batches_with_one_base_name_stay_two_rows(outputs):
    rows = json.loads(outputs["json"])["strategies"]
    assert [row["strategy"] for row in rows] == ["random", "epoch.jsonl", "epoch.jsonl (2)"]


@pytest.mark.slow
def test_a_full_disk_names_the_file(tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "lengths.txt").write_text("1\n2\n3\n")
    words = ["-B", "-m", "batching", "compare", "lengths.txt", "--strategy=random", "--html=a.html"]
    done = subprocess.run(
        [sys.executable, *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert done.stderr.splitlines()[-1] == "batching: error: a.html: File too large"
    assert [path.name for path in tmp_path.iterdir()] == ["lengths.txt"]
