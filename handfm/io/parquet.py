"""Reading Parquet files with PyArrow."""

import os
from collections.abc import Iterator
from importlib import import_module

from handfm.encoding.frames import columns_of
from handfm.io.chunking import Piece
from handfm.io.opening import FilePath, starts_with


def is_parquet(path: FilePath) -> bool:
    return starts_with(path, b"PAR1\x15")  # the last byte tells it from a column named PAR1


def parquet_pieces(path: FilePath) -> Iterator[Piece]:
    """Yield columns of typed cells. The rows' numbers serve as their lines."""
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise ImportError(
            f"{path} is a Parquet file, which needs PyArrow: pip install pyarrow."
        ) from None
    try:
        with parquet.ParquetFile(os.fspath(path)) as file:
            # pandas stores an index that has no name as one more column.
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            first = 1
            for batch in file.iter_batches(columns=names):
                rows = range(first, first := first + len(batch))
                yield Piece(columns_of(batch), None, len(batch), path, rows)
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(
            f"{path}: the Parquet file is truncated or damaged ({error}). Copy or write it again."
        ) from None
