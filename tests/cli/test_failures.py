import os
import subprocess
import sys

import pytest

from batching.timing import CostModel

COMMAND = [sys.executable, "-m", "batching"]


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("", 2, "required"),
        ("compare", 2, "SOURCE"),
        ("plan corpus.tsv", 2, "--strategy"),
        ("compare corpus.tsv --batch 3", 2, "unrecognized"),
        ("compare corpus.tsv --batch-size 0", 2, "--batch-size"),
        ("compare corpus.tsv --batch-size 1.5", 2, "--batch-size"),
        ("compare corpus.tsv --budget nan", 2, "--budget"),
        ("compare corpus.tsv --bandwidth 10gb/s", 2, "10Gbit/s"),
        ("compare nothing.tsv", 1, "nothing.tsv: no such file"),
        ("lengths bad.tsv", 1, "bad.tsv, line 3"),
        ("compare corpus.tsv --strategy best", 1, "unknown strategy 'best'"),
        ("compare corpus.tsv --strategy bucket:bins=2", 1, "no option 'bins'"),
        ("plan corpus.tsv --strategy bucket:buckets=x", 1, "buckets must be a whole number"),
        ("compare corpus.tsv --strategy random:batch_size=4", 1, "for all rows"),
        ("compare corpus.tsv --budget 9.9", 1, "item 'u"),
        ("plan corpus.tsv --strategy random --budget 2", 1, "is the budget in seconds"),
        ("plan corpus.tsv --strategy random --rank 1", 1, "--world-size"),
        ("compare corpus.tsv --world-size 301", 1, "world_size=301"),
        ("compare corpus.tsv --batches nothing.jsonl", 1, "nothing.jsonl: No such file"),
        ("compare corpus.tsv --batches bad.tsv", 1, "bad.tsv, line 1"),
        ("compare corpus.tsv --html no/report.html", 1, "there is no folder no"),
        ("compare corpus.tsv --html .", 1, "not the name of a file"),
        ("compare corpus.tsv --html ./corpus.tsv", 1, "already an input"),
        ("compare corpus.tsv --plot figure.gif", 1, ".png, .svg, .pdf"),
        ("compare corpus.tsv --figure lengths", 1, "--plot"),
        ("compare corpus.tsv --cost-model nothing.json", 1, "nothing.json: No such file"),
        ("compare corpus.tsv --cost-model bad.tsv", 1, "cost model bad.tsv"),
        ("compare corpus.tsv --cost-model frames.json", 1, "in frames, but the corpus is in sec"),
        ("compare corpus.tsv --latency 1us", 1, "--latency also needs --cost-model and --world"),
    ],
)
def test_an_error_is_one_line(run, table, tmp_path, command, status, words):
    (tmp_path / "bad.tsv").write_text("id\tduration\na\t1\nb\t-2\n")
    CostModel(fixed=1, unit="frames").save("frames.json")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = run(*command.split(), status=status)
    assert not result.out
    assert result.err.startswith("batching: error: ")
    assert result.err.count("\n") == 1
    assert words in result.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_name_cannot_break_the_line(run):
    error = run("compare", "chime4", "--html", "a\nb\x1b/c.html", status=1).err
    assert error.removesuffix("\n").isprintable()


def test_without_matplotlib_the_page_works_and_plots_name_the_extra(
    run, table, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert '".[plot]"' in run("compare", "corpus.tsv", "--plot", "a.png", status=1).err
    run("compare", "corpus.tsv", "--html", "a.html")
    assert "<svg" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("command", ["lengths ami", "compare chime4 --strategy random"])
def test_a_closed_pipe_is_quiet(command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.returncode == 0
    assert b"pipe" not in done.stderr.lower()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "lengths", "chime4"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith(b"batching: error: standard output: ")


def test_pipes_carry_utf8_in_any_locale():
    table = "id\tlength\n日本語\t2\n".encode()
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(
        [*COMMAND, "lengths", "-"], input=table, capture_output=True, env=environment
    )
    assert done.stdout == table
