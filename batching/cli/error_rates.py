"""Error rates, as the commands print them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..recipes.stages.score import is_chime4

# The challenge's names for the scored sets.
CHIME4_TITLES = {
    "dev_real": "Dev real",
    "dev_simu": "Dev simu",
    "test_real": "Eval real",
    "test_simu": "Eval simu",
}


def error_rates(results: Mapping[str, Any]) -> str:
    """A line for each set of some results; for CHiME-4, the challenge's table."""
    if is_chime4(results["settings"]):
        return _challenge_table(results["sets"])
    return "\n".join(_line(name, each) for name, each in results["sets"].items())


def _line(name: str, scores: Mapping[str, Any]) -> str:
    line = f"{name}: WER {scores['wer']:.2%} of {scores['words']:,} words"
    rates = {group: part["wer"] for group, part in scores.get("groups", {}).items()}
    if groups := [f"{group} {wer:.2%}" for group, wer in rates.items() if wer is not None]:
        line += f" ({', '.join(groups)})"
    if "cer" in scores:
        line += f", CER {scores['cer']:.2%}"
    return line


def _challenge_table(sets: Mapping[str, Any]) -> str:
    rows = [["WER, %", *(CHIME4_TITLES[name] for name in sets)]]
    for environment in sorted({group for each in sets.values() for group in each["groups"]}):
        parts = (each["groups"].get(environment, {}) for each in sets.values())
        rows.append([environment, *(_percent(part.get("wer")) for part in parts)])
    rows.append(["All", *(_percent(each["wer"]) for each in sets.values())])
    rows.append(["All, CER", *(_percent(each.get("cer")) for each in sets.values())])
    return _aligned(rows)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ([title.ljust(first), *map(str.rjust, cells, widths)] for title, *cells in rows)
    return "\n".join("  ".join(line) for line in lines)
