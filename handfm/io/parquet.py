"""Reading Parquet files with PyArrow."""

import os
from collections.abc import Iterator
from importlib import import_module

from handfm.encoding.frames import columns_of
from handfm.io.chunking import regroup
from handfm.io.delimited import Table
from handfm.io.opening import FilePath, starts_with


def is_parquet(path: FilePath) -> bool:
    return starts_with(path, b"PAR1\x15")  # the last byte tells it from a column named PAR1


def iter_parquet(path: FilePath, chunk_rows: int) -> Iterator[Table]:
    """Yield tables of `chunk_rows` rows, with typed cells. `lines` holds the row numbers."""
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ImportError:
        raise ImportError(
            f"{path} is a Parquet file, which needs PyArrow: pip install pyarrow."
        ) from None
    try:
        with parquet.ParquetFile(os.fspath(path)) as file:
            if not file.metadata.num_rows:
                raise ValueError(f"{path} has no rows.")
            # pandas stores an index that has no name as one more column.
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            batches = file.iter_batches(min(chunk_rows, 2**16), columns=names)
            for i, parts in enumerate(regroup(((b, len(b)) for b in batches), chunk_rows)):
                rows = arrow.Table.from_batches([batch[part] for batch, part in parts])
                first = i * chunk_rows + 1
                yield Table(columns_of(rows), range(first, first + len(rows)))
    except (arrow.ArrowException, OSError) as error:
        raise ValueError(
            f"{path}: the Parquet file is truncated or damaged ({error}). Copy or write it again."
        ) from None
