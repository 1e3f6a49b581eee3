"""Parquet files, which PyArrow reads."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from handfm.encoding.frames import columns_of
from handfm.io.delimited import Table
from handfm.io.opening import FilePath


def is_parquet(path: FilePath) -> bool:
    """Whether the file starts as Parquet does. A pipe is left unread."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"  # the last byte tells it from a column named PAR1


def iter_parquet(path: FilePath, chunk_rows: int) -> Iterator[Table]:
    """Tables of `chunk_rows` rows, whose cells keep their types. `lines` numbers the rows."""
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise ImportError(
            f"{path} is a Parquet file, which takes PyArrow: pip install pyarrow."
        ) from None
    try:
        with parquet.ParquetFile(os.fspath(path)) as file:
            if not file.metadata.num_rows:
                raise ValueError(f"{path} has no rows.")
            # pandas stores an index that has no name as one more column.
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            waiting, done = [], 0
            for batch in file.iter_batches(min(chunk_rows, 2**16), columns=names):
                waiting.append(batch)
                if sum(map(len, waiting)) >= chunk_rows:
                    rows = arrow.Table.from_batches(waiting)
                    yield _table(rows[:chunk_rows], done)
                    waiting, done = rows[chunk_rows:].to_batches(), done + chunk_rows
            if sum(map(len, waiting)):
                yield _table(arrow.Table.from_batches(waiting), done)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(
            f"{path}: the Parquet file is truncated or damaged ({error}). Copy or write it again."
        ) from None


def _table(rows: Any, done: int) -> Table:
    table = Table(columns_of(rows))
    table.lines = list(range(done + 1, done + len(rows) + 1))
    return table
