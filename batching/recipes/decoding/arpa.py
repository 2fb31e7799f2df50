"""N-gram language models in the ARPA format: estimating one, and preparing one for KenLM."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..files import naming_when_full
from .fields import MAX_LINE, numbered_fields

START, END, UNKNOWN = "<s>", "</s>", "<unk>"
DISCOUNT = 0.75
NEVER = -99
MAX_ORDER = 6  # what flashlight-text builds KenLM for
_KENLM_BINARY = b"mmap lm "
Ngram = tuple[str, ...]


def estimate(texts: Iterable[str], order: int) -> str:
    """The ARPA text of an interpolated Kneser-Ney model of some transcripts.

    KenLM's own estimator is in none of its wheels, and it refuses corpora as small as AN4.
    """
    probabilities: dict[Ngram, float] = {}
    backoffs: dict[Ngram, float] = {}
    tables = _kneser_ney_counts(texts, order)
    uniform = 1 / (len(tables[0]) + 1)
    for counts in tables:
        totals: Counter[Ngram] = Counter()
        followers = Counter(ngram[:-1] for ngram in counts)
        for ngram, count in counts.items():
            totals[ngram[:-1]] += count
        backoffs |= {past: DISCOUNT * followers[past] / total for past, total in totals.items()}
        for ngram, count in counts.items():
            past, shorter = ngram[:-1], probabilities.get(ngram[1:], uniform)
            probabilities[ngram] = (count - DISCOUNT) / totals[past] + backoffs[past] * shorter
    probabilities |= {(UNKNOWN,): backoffs[()] * uniform, (START,): 10.0**NEVER}
    sections = defaultdict(list)
    for ngram, probability in sorted(probabilities.items()):
        backoff = f"\t{math.log10(backoffs[ngram]):.5f}" if ngram in backoffs else ""
        sections[len(ngram)].append(f"{math.log10(probability):.5f}\t{' '.join(ngram)}{backoff}")
    lines = ["\\data\\", *(f"ngram {n}={len(sections[n])}" for n in sorted(sections))]
    for n in sorted(sections):
        lines += ["", f"\\{n}-grams:", *sections[n]]
    return "\n".join([*lines, "", "\\end\\", ""])


def _kneser_ney_counts(texts: Iterable[str], order: int) -> list[Counter[Ngram]]:
    """Counts for each order. Below the highest, an n-gram counts once for each word before it."""
    tables: list[Counter[Ngram]] = [Counter() for _ in range(order)]
    for text in texts:
        words = (START, *text.split(), END)
        for stop in range(2, len(words) + 1):
            ngram = words[max(0, stop - order) : stop]
            tables[len(ngram) - 1][ngram] += 1
    for n in reversed(range(1, order)):
        tables[n - 1].update(ngram[1:] for ngram in tables[n])
    return tables


def rewrite(source: Path, target: Path, encoding: str | None = None) -> list[str]:
    """Check an ARPA file, copy it in the strict form that KenLM reads, and return its words.

    The Sphinx tools write a preamble and spaces for tabs, and KenLM needs at least bigrams.
    """
    with open(source, "rb") as start:
        if start.read(len(_KENLM_BINARY)) == _KENLM_BINARY:
            raise ValueError(f"{source} is in KenLM's binary format: give the ARPA file behind it")
    lines = _lines(source, encoding)
    if not any(line == "\\data\\" for _, line in lines):
        raise ValueError(f"{source} is not an ARPA language model: no line reads \\data\\")
    counts: list[int] = []
    words = []
    number, line = _next(lines, source)
    while stated := re.fullmatch(rf"ngram\s+{len(counts) + 1}\s*=\s*(\d+)", line):
        counts.append(int(stated[1]))
        if len(counts) > MAX_ORDER:
            raise ValueError(
                f"{source}, line {number}: KenLM, as flashlight-text builds it, reads models up "
                f"to order {MAX_ORDER}"
            )
        number, line = _next(lines, source)
    if not counts:
        raise ValueError(f"{source}, line {number}: expected 'ngram 1=COUNT', got {line[:60]!r}")
    with naming_when_full(target), open(target, "w", encoding="utf-8", newline="\n") as file:
        file.write("\\data\\\n")
        written = counts if len(counts) > 1 else [*counts, 0]
        file.writelines(f"ngram {n}={count}\n" for n, count in enumerate(written, 1))
        for order, count in enumerate(counts, 1):
            if line != f"\\{order}-grams:":
                raise ValueError(f"{source}, line {number}: expected \\{order}-grams:")
            file.write(f"\n{line}\n")
            found = 0
            number, line = _next(lines, source)
            while not line.startswith("\\"):
                cells = _entry(line, order, f"{source}, line {number}")
                if order == 1:
                    words.append(cells[1])
                file.write("\t".join(cells[: 2 if order == len(counts) else 3]) + "\n")
                found += 1
                number, line = _next(lines, source)
            if found != count:
                raise ValueError(f"{source} states {count:,} {order}-grams, but has {found:,}")
        if line != "\\end\\":
            raise ValueError(f"{source}, line {number}: expected \\end\\")
        file.write("\n\\2-grams:\n" * (len(counts) == 1) + "\n\\end\\\n")
    if missing := [mark for mark in (START, END) if mark not in words]:
        raise ValueError(f"{source} has no 1-gram for {missing[0]}")
    return [word for word in words if word not in (START, END, UNKNOWN, UNKNOWN.upper())]


def refusal(source: Path, strict: Path, error: RuntimeError, encoding: str | None) -> ValueError:
    """KenLM's error on the ``strict`` copy of a model, with the line of ``source`` it is about."""
    message, _, offset = str(error).strip().partition(" Byte: ")
    reason = message.strip().rpartition("\n")[2]  # the lines before it name KenLM's source file
    place = str(source)
    if offset.isdecimal():
        # KenLM has read to the end of the n-gram that it refuses.
        with open(strict, "rb") as file:
            file.seek(max(0, int(offset) - MAX_LINE))
            read = file.read(min(int(offset), MAX_LINE)).decode(errors="replace")
        refused = " ".join(read.rstrip("\n").rpartition("\n")[2].split("\t")[:2]) + " "
        lines = _lines(source, encoding)
        numbers = (number for number, line in lines if f"{line} ".startswith(refused))
        if number := next(numbers, None):
            place += f", line {number}"
    return ValueError(f"{place}: KenLM refuses it: {reason}")


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    return ((number, " ".join(fields)) for number, fields in numbered_fields(path, encoding))


def _next(lines: Iterator[tuple[int, str]], path: Path) -> tuple[int, str]:
    try:
        return next(lines)
    except StopIteration:
        raise ValueError(f"{path} is cut short: it does not end in \\end\\") from None


def _entry(line: str, order: int, place: str) -> list[str]:
    """The log probability, the words and the back-off weight if there is one."""
    probability, *rest = line.split(" ")
    words, backoff = rest[:order], rest[order:]
    try:
        values = [float(each) for each in (probability, *backoff)]
    except ValueError:
        values = [math.nan]
    if len(words) < order or len(backoff) > 1 or not values[0] <= 0 or math.isnan(values[-1]):
        raise ValueError(
            f"{place}: expected a log probability, {order} word{'s' * (order > 1)} and perhaps a "
            f"back-off weight, got {line[:60]!r}"
        )
    return [probability, " ".join(words), *backoff]
