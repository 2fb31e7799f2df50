import csv
import io
import json
from random import Random

import numpy as np
import pytest

import batching
from batching.timing import AllReduce, CostModel, predict_epoch

ODD_IDS = [
    "tab\there",
    "two\nlines",
    "blank\n\nline",
    "return\rhere",
    'a "quote',
    '"quoted"',
    "\x1b[31mred",
    "back\\slash",
    "line\u2028separator",
    "日本語",
    "<b>",
    "007",
    "# hash",
    " spaces ",
    "end\n",
    "tab\t\nline",
]


def write_manifest(path, ids):
    rows = [{"id": name, "duration": 1.5 + i} for i, name in enumerate(ids)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def batches_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_version(run):
    assert run("--version").out == f"batching {batching.__version__}\n"


@pytest.mark.parametrize("command", ["compare", "lengths", "plan"])
def test_help(run, command):
    assert command in run("--help").out
    assert "--min-length" in run(command, "--help").out


def test_compare_says_what_it_read_and_assumed(run):
    result = run("compare", "chime4")
    for words in "an approximation", "32 items (the default", "amounts to a budget of 203 s":
        assert words in result.out
    assert "straggler" not in result.out
    assert not result.err
    assert result.out.isascii()


def test_json_is_all_that_standard_output_holds(run, table):
    specs = ["alternated:bins=3", "auto:max_padding=0"]
    flags = [f"--strategy={spec}" for spec in specs]
    result = run("compare", "corpus.tsv", "--budget", 50, "--json", "--html", "r.html", *flags)
    found = json.loads(result.out)
    assert [row["strategy"] for row in found["strategies"]] == specs
    sampler = batching.create(specs[0], table, budget=50)
    expected = batching.measure(table, sampler, epochs=3)
    for name in "padding", "repeat_rate", "batches":
        assert found["strategies"][0][name] == getattr(expected, name)
    assert (found["version"], found["batch_size"], found["budget"]) == (1, None, 50)
    warnings = [line for line in result.err.splitlines() if "cannot be met" in line]
    assert len(warnings) == 1
    assert warnings[0].startswith("batching: warning: max_padding=0 ")
    assert ".py" not in result.err


def test_lengths_are_exact_and_filters_are_told(run, table):
    result = run("lengths", "corpus.tsv", "--max-length", 5)
    header, *rows = (line.split("\t") for line in result.out.splitlines())
    assert header == ["id", "length"]
    expected = {f"u{i}": length for i, length in enumerate(table) if length <= 5}
    assert {name: float(length) for name, length in rows} == expected
    assert f"removed {300 - len(expected)} of 300" in result.err


def test_lengths_keep_their_ids_across_blocks(run):
    np.save("many.npy", np.arange(70_000))
    assert run("lengths", "many.npy").out.splitlines()[1:] == [f"{i}\t{i}" for i in range(70_000)]


def test_odd_ids_come_back_from_lengths(run, tmp_path):
    ids = [name for name in ODD_IDS if "\r" not in name]  # it ends a line, and is warned of
    write_manifest(tmp_path / "odd.jsonl", ids)
    text = run("lengths", "odd.jsonl").out
    rows = list(csv.reader(io.StringIO(text, newline=""), delimiter="\t"))
    assert [row[0] for row in rows[1:]] == ids
    (tmp_path / "again.tsv").write_bytes(text.encode())
    assert batching.read_corpus("again.tsv").ids == ids
    assert run("lengths", "again.tsv").out == text


def test_lengths_warns_of_ids_that_a_spreadsheet_would_compute(run, tmp_path):
    write_manifest(tmp_path / "odd.jsonl", ["a=b", "=1+1", "+1", "-x", "@y"])
    result = run("lengths", "odd.jsonl")
    assert "4 ids, such as '=1+1', for formulas" in result.err and "\n=1+1\t" in result.out


@pytest.mark.slow
def test_any_id_comes_back_from_lengths_or_is_warned_of(run, tmp_path):
    random, warned = Random(0), 0
    for _ in range(150):
        ids = ["u" + "".join(random.choices('a1,;|#""\t\t\n\n\r \x1b\ufeff', k=4)), " v"]
        write_manifest(tmp_path / "odd.jsonl", ids)
        result = run("lengths", "odd.jsonl")
        (tmp_path / "again.tsv").write_bytes(result.out.encode())
        if "may change" in result.err:
            warned += 1
        else:
            assert batching.read_corpus("again.tsv").ids == ids
    assert 0 < warned < 50


def test_odd_ids_come_back_from_plan(run, tmp_path):
    ids = [*ODD_IDS, "nul\0", "dos\r\nend"]
    write_manifest(tmp_path / "odd.jsonl", ids)
    text = run("plan", "odd.jsonl", "--strategy", "sorted", "--batch-size", 6).out
    assert batches_of(text) == [ids[:6], ids[6:12], ids[12:]]
    assert text.replace("\n", "").isprintable()
    (tmp_path / "plan.jsonl").write_text(text)
    found = json.loads(run("compare", "odd.jsonl", "--batches", "plan.jsonl", "--json").out)
    assert (found["strategies"][-1]["items"], found["strategies"][-1]["missing"]) == (18, 0)


def test_a_terminal_sees_control_characters_escaped(run, tmp_path, monkeypatch):
    write_manifest(tmp_path / "odd.jsonl", ODD_IDS)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = run("lengths", "odd.jsonl").out.splitlines()
    assert len(lines) == 1 + len(ODD_IDS)
    assert "\\x1b[31mred\t7.5" in lines


def test_plan_gives_the_samplers_batches(run, table):
    command = "plan corpus.tsv --strategy auto:max_padding=0.2 --budget 60 --epoch 2 --seed 5"
    sampler = batching.AutoBatchSampler(table, max_padding=0.2, budget=60, seed=5, world_size=3)
    expected = [[f"u{i}" for i in batch] for batch in sampler.plan(2, all_ranks=True)]
    assert batches_of(run(*command.split(), "--world-size", 3).out) == expected
    assert batches_of(run(*command.split(), "--world-size", 3, "--rank", 1).out) == expected[1::3]


def test_plan_without_a_limit_says_so(run, table):
    result = run("plan", "corpus.tsv", "--strategy", "random")
    assert max(map(len, batches_of(result.out))) == 32
    assert "32 items" in result.err


def test_a_plan_compares_like_its_strategy(run, table, tmp_path):
    common = ["corpus.tsv", "--strategy", "bucket", "--batch-size", 8, "--world-size", 2]
    plans = [run("plan", *common, "--epoch", epoch).out for epoch in range(3)]
    (tmp_path / "a=all.jsonl").write_text("".join(plans))
    for epoch, text in enumerate(plans):
        (tmp_path / f"{epoch}.jsonl").write_text(text)
    files = ["--batches=a=all.jsonl", *(f"--batches=today={epoch}.jsonl" for epoch in range(3))]
    ours, *theirs = json.loads(run("compare", *common, *files, "--json").out)["strategies"]
    assert [row["strategy"] for row in theirs] == ["a=all.jsonl", "today"]
    for row in theirs:
        for name in set(ours) - {"strategy", "spec", "code"}:
            assert row[name] == ours[name], name


@pytest.mark.parametrize(
    "network",
    [
        "--gradient-size 100MB --bandwidth 10Gbit/s --latency 50us",
        "--gradient-size 0.1GB --bandwidth 1.25GB/s --latency 0.05ms",
        "--gradient-size 1e8 --bandwidth 1.25e9 --latency 5e-5",
        "--gradient-size 100000kB --bandwidth 10000Mbps --latency 50000ns",
    ],
)
def test_simulated_time(run, table, network):
    model = CostModel(fixed=0.01, per_padded=0.001)
    model.save("cost.json")
    command = (
        f"compare corpus.tsv --strategy random --cost-model cost.json --world-size 4 {network}"
    )
    row = json.loads(run(*command.split(), "--json").out)["strategies"][0]
    sampler = batching.RandomBatchSampler(table, batch_size=32, world_size=4)
    expected = predict_epoch(model, table, sampler, all_reduce=AllReduce(1e8, 1.25e9, 5e-5))
    assert row["predicted"] == pytest.approx(expected.as_dict())
    text = run(*command.split()).out
    assert "Simulated epoch" in text
    assert "100 MB at 10 Gbit/s" in text
    assert "predicted" not in text.lower()
