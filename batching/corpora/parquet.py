"""Parquet files as records. Only the columns that matter are read, and no audio until asked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from .._text import MAX_RATIO, RATIO_FROM, open_binary
from .columns import EXAMPLE, SPEAKERS, TURNS, is_known, normal
from .errors import CorpusError, optional
from .records import Records, Rows


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    parquet = optional("pyarrow.parquet", f"{path}: reading Parquet")
    from pyarrow import ArrowException

    with open_binary(path) as raw:
        limit = max(8 * RATIO_FROM, MAX_RATIO * raw.seek(0, os.SEEK_END))
        try:
            file = parquet.ParquetFile(raw)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size + 8 * group.num_rows for group in groups) > limit:
                raise OSError(f"it unpacks to more than {MAX_RATIO} times its size, the limit")
            yield file
        except (ArrowException, OSError, UnicodeError, OverflowError) as error:
            raise CorpusError(f"{path}: unreadable Parquet: {str(error).strip()}") from None


def read_parquet(path: Path, wanted: list[str]) -> Records:
    """Embedded audio comes as ``{"name": ..., "place": the fields of an Audio}``."""
    with _opened(path) as file:
        names = file.schema_arrow.names
        leaves = [file.schema.column(i).path for i in range(len(file.schema))]
    sounds = [name for name in names if f"{name}.bytes" in leaves]
    outer = [name.partition(".")[0] for name in wanted]
    useful = {*map(normal, wanted + outer), *TURNS, *EXAMPLE, *SPEAKERS, "split"}
    plain = [name for name in names if is_known(normal(name)) or normal(name) in useful]
    columns = [name for name in plain if name not in sounds]
    columns += [f"{name}.path" for name in sounds if f"{name}.path" in leaves]
    whole = os.path.abspath(path)

    def rows() -> Rows:
        number = 0
        with _opened(path) as file:
            for group in range(file.num_row_groups):
                about = file.metadata.row_group(group)
                counts = {n: about.column(leaves.index(f"{n}.bytes")).statistics for n in sounds}
                inside = [n for n in sounds if counts[n] is None or counts[n].num_values]
                batches = file.iter_batches(4096, [group], columns)
                records = (record for batch in batches for record in batch.to_pylist())
                for i in range(about.num_rows):
                    record: dict[str, Any] = next(records, {})
                    for name in inside:
                        place = (whole, 0.0, None, None, "parquet", (name, group, i))
                        stated = (record.get(name) or {}).get("path")
                        record[name] = {"name": stated, "place": place}
                    number += 1
                    yield number, record

    return Records("Parquet", rows, fields=names)


def embedded_audio(path: str, column: str, group: int, row: int) -> bytes | str:
    """A row's audio file, or its path where it is not embedded after all."""
    cell = _row_group(path, os.stat(path).st_mtime_ns, column, group)[row].as_py() or {}
    return cell.get("bytes") or cell.get("path") or b""


@lru_cache(maxsize=2)
def _row_group(path: str, version: int, column: str, group: int) -> Any:
    with _opened(Path(path)) as file:
        return file.read_row_group(group, [column]).column(0)
