"""A study's table, as Markdown and as JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recipes.files import read_json, write_json, write_text
from recipes.pipeline import Run
from recipes.study.plots import plot
from recipes.study.summary import apart, common_target, summarise

Row = Mapping[str, Any]


def write_report(
    runs: Sequence[Run], strategies: Sequence[str], output: Path, target: float | None
) -> str:
    """Write ``study.md``, ``study.json`` and ``study.png`` from the finished runs."""
    finished: dict[str, list[dict[str, Any]]] = {strategy: [] for strategy in strategies}
    missing = []
    for job, run in enumerate(runs):
        if run.scoring.done:
            results = read_json(run.scoring.folder / "results.json")
            finished[run.config.training.strategy].append(results)
        else:
            missing.append(job)
    if len(missing) == len(runs):
        raise ValueError(f"{output} has no finished run with these settings")
    if target is None:
        target = common_target(run for group in finished.values() for run in group)
    rows = [summarise(strategy, group, target) for strategy, group in finished.items() if group]
    parts = [_errors(rows, target), _costs(rows), _verdicts(rows)]
    if missing:
        parts.insert(0, f"Incomplete: jobs {', '.join(map(str, missing))} have not finished.")
    text = "\n\n".join(filter(None, parts))
    write_json(
        output / "study.json", {"target_wer": target, "missing": missing, "strategies": rows}
    )
    plot(rows, target, output / "study.png")
    write_text(output / "study.md", f"{text}\n\n![Error against time](study.png)\n")
    return f"{text}\n\nreport: {output / 'study.md'}"


def _errors(rows: Sequence[Row], target: float) -> str:
    header = [
        "Seeds",
        "Dev WER, %",
        "Test WER, %",
        "Each seed's",
        f"Seconds to {target:.1%} on dev",
    ]
    return _table(header, rows, [_error_cells(row) for row in rows])


def _error_cells(row: Row) -> list[str]:
    times = row["time_to_target"]
    missed = times["values"].count(None)
    return [
        str(len(row["seeds"])),
        _figure(row["dev_wer"], 100),
        _figure(row["wer"], 100),
        ", ".join(f"{100 * wer:.1f}" for wer in row["wer"]["values"]),
        _figure(times) + (f" ({missed} never)" if missed else ""),
    ]


def _costs(rows: Sequence[Row]) -> str:
    header = ["Padding, %", "Repeat rate, %", "Seconds an epoch", "Fastest epoch"]
    cells = [
        [
            _figure(row["padding"], 100, spread=False),
            _figure(row["repeat_rate"], 100, spread=False),
            _figure(row["seconds_per_epoch"]),
            f"{row['fastest_epoch']:.1f}",
            " / ".join(f"{100 * share:.0f}" for share in row["time_shares"].values()),
            _figure(row["peak_memory"], 1e-6, spread=False, digits=0),
        ]
        for row in rows
    ]
    return _table([*header, "Waiting / data / padding, %", "Peak memory, MB"], rows, cells)


def _verdicts(rows: Sequence[Row]) -> str:
    if min(len(row["seeds"]) for row in rows) < 2:
        return "A strategy has only one seed, so the spread between seeds is unknown."
    first, *others = rows
    lines = []
    for key, name in (("dev_wer", "Dev WER"), ("wer", "Test WER"), ("seconds_per_epoch", "Time")):
        kinds: dict[str, list[str]] = {}
        for row in others:
            side = "higher" if row[key]["mean"] > first[key]["mean"] else "lower"
            beyond = apart(row[key], first[key])
            kind = f"{side} beyond the spread" if beyond else "within the spread"
            kinds.setdefault(kind, []).append(f"`{row['strategy']}`")
        lines.append(f"- {name}: " + "; ".join(f"{k}: {', '.join(v)}" for k, v in kinds.items()))
    lead = f"Against `{first['strategy']}` (beyond the spread: the seeds' ranges do not overlap):"
    return "\n".join([lead, "", *lines]) if others else ""


def _figure(values: Row, scale: float = 1, spread: bool = True, digits: int = 1) -> str:
    if values["mean"] is None:
        return "-"
    text = f"{scale * values['mean']:.{digits}f}"
    if spread and values["deviation"] is not None:
        text += f" ± {scale * values['deviation']:.{digits}f}"
    return text


def _table(header: list[str], rows: Sequence[Row], cells: list[list[str]]) -> str:
    named = ([f"`{row['strategy']}`", *each] for row, each in zip(rows, cells, strict=True))
    lines = [["Strategy", *header], *named]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
