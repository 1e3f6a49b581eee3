"""Reading a data file in any of the three formats, one chunk at a time."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np

from handfm.data.messages import ArgumentError, option, warn
from handfm.data.rows import Array
from handfm.encoding.cells import Cells
from handfm.encoding.frames import CellError, match, take
from handfm.encoding.targets import is_missing_label
from handfm.io.chunking import ALL_ROWS
from handfm.io.delimited import Layout, Table, iter_table
from handfm.io.opening import FilePath, Source, as_path, is_pipe, open_text
from handfm.io.parquet import is_parquet, iter_parquet
from handfm.io.sparse_lines import NO_LABEL, tokens_of
from handfm.io.sparse_text import iter_rows, sniff_format
from handfm.io.targets import targets, weights

FORMATS = ("table", "libsvm", "libffm")
CHUNK_ROWS = 50_000


def read_chunks(
    path: Source,
    chunk_rows: int = CHUNK_ROWS,
    *,
    target: str | None = None,
    columns: str | Iterable[str] | None = None,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    encoding: str = "utf-8",
    dtype: str = "float32",
    per_field: bool | None = None,
    skip_unlabelled: bool = False,
) -> Iterator[tuple[Any, Array | None]]:
    """Read a file of any size as `(X, y)` chunks, for `partial_fit` or `predict`.

    Parameters
    ----------
    path : str, path or open file
        A table, as text or Parquet, or libsvm or libffm text. Text may be compressed.
    chunk_rows : int
        The last chunk may be shorter.
    target : str, optional
        The column of a table that is y.
    columns : list of str, or text such as "label,I1..I13,C1..C26", optional
        The names of a table that has no header. "_" leaves a column out, and "..." means the
        names in the file's own header. With `header_line`, they replace that line.
    format : "table", "libsvm" or "libffm", optional
        By default it is detected from the content, which is not possible for a pipe.
    separator, decimal, header_line : optional
        A table's separator, its decimal mark, and the line of its column names, from 1.
        They are needed only if an error asks for them.
    encoding : str
    dtype : "float32" or "float64"
        The type of a sparse file's values.
    per_field : bool, optional
        Whether libffm text's indices restart in each field. See `read_libffm`.
    skip_unlabelled : bool
        Leave out the rows whose target is missing or `?`. A warning says how many they are.

    Yields
    ------
    X : Rows, or a dict of columns
    y : (rows,) numbers or text, or None if there are no labels
    """
    if operator.index(chunk_rows) < 1:
        raise ValueError(f"chunk_rows must be at least 1, got {chunk_rows}.")
    path = as_path(path, encoding)
    format = format or find_format(path, encoding, columns)
    layout = Layout(separator, decimal, header_line, columns)
    file = DataFile(path, format, target, layout, encoding, dtype, per_field, skip_unlabelled)
    return ((chunk.X, chunk.y) for chunk in file.chunks(chunk_rows))


def find_format(path: FilePath, encoding: str, columns: object = None) -> str:
    """Detect which of FORMATS a file has. Only a table can be given `columns`."""
    if columns is not None or is_parquet(path):
        return "table"
    if is_pipe(path):
        raise ValueError(f"{path} can be read only once, so give its format with format=.")
    return sniff_format(path, encoding)


class FileError(ValueError):
    """An error whose message already names its file."""


class Chunk(NamedTuple):
    X: Any
    y: Array | None
    weight: Array | None
    first_row: int  # how many rows of the file came before


@dataclass(frozen=True)
class DataFile:
    """A file and the options for reading it. It can be read any number of times."""

    path: FilePath
    format: str
    target: str | None = None
    layout: Layout = Layout()
    encoding: str = "utf-8"
    dtype: str = "float32"
    per_field: bool | None = None
    skip_unlabelled: bool = False
    weight: str | None = None
    is_numeric: Mapping[str, bool] = field(default_factory=dict)  # for the columns that are known

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ValueError(f"format must be one of {', '.join(FORMATS)}, got {self.format!r}.")
        layout = [name for name, value in self.layout._asdict().items() if value is not None]
        given = [name for name in ("target", "weight") if getattr(self, name) is not None] + layout
        if given and self.format != "table":
            raise self.not_a_table(option(given[0]))
        if layout and is_parquet(self.path):
            raise ValueError(
                f"{option(layout[0])} is for text, and {self.path} is Parquet. Leave it out."
            )
        if self.per_field and self.format != "libffm":
            raise ValueError(
                f"{option('per_field', True)} is for libffm text, and {self.path} reads as the "
                f"format {self.format!r}. Leave it out."
            )

    def not_a_table(self, flag: str) -> ValueError:
        return ValueError(
            f"{flag} is for tables, and {self.path} reads as {self.format} text. Leave it out "
            f"or, if the file is a table, give {option('format', 'table')}."
        )

    def read(self) -> Chunk:
        """Read the whole file as one chunk."""
        (chunk,) = self.chunks(ALL_ROWS)
        return chunk

    def chunks(self, chunk_rows: int) -> Iterator[Chunk]:
        """Yield chunks of `chunk_rows` rows, without the skipped ones. No chunk is empty."""
        read = self._table_chunks if self.format == "table" else self._sparse_chunks
        n_rows = n_skipped = 0
        try:
            for X, y, weight, n_read in read(chunk_rows):
                n_kept = len(X.lines if isinstance(X, Table) else X)
                if n_kept:
                    yield Chunk(X, y, weight, n_rows)
                n_rows, n_skipped = n_rows + n_kept, n_skipped + n_read - n_kept
        except ValueError as error:
            raise FileError(error) from None
        if not n_rows:
            raise FileError(f"{self.path}: none of its {n_skipped:,} rows has a target.")
        if n_skipped:
            n_read = n_rows + n_skipped
            warn(f"{self.path}: skipped {n_skipped:,} of {n_read:,} rows, which have no target.")

    def columns(self) -> list[str]:
        """Return the names of a table's columns."""
        return list(next(self._tables(1)))

    def place(self, row: int, lines: Iterable[int] | None = None) -> str:
        """Name the file and line of a row. Without the rows' `lines`, the file is read again."""
        line = next(islice(lines or self._line_numbers(), row, None), "?")
        return f"{self.path}, {'row' if is_parquet(self.path) else 'line'} {line}"

    @contextmanager
    def naming_errors(
        self,
        first_row: int = 0,
        lines: list[int] | None = None,
        others: Mapping[str, DataFile] = {},
    ) -> Iterator[None]:
        """Name the file and the line in any error about the rows that start at `first_row`.

        `lines` are their line numbers, if those are known. `others` are the files of further
        arguments, such as `eval_set`.
        """
        try:
            yield
        except CellError as error:
            column = "" if error.column is None else f", column {error.column!r}"
            place = self.place(first_row + error.row, lines)
            raise FileError(f"{place}{column}: {error.problem}") from None
        except ValueError as error:
            if isinstance(error, ArgumentError) and error.args[0] in others:
                with others[error.args[0]].naming_errors():
                    raise error.args[1] from None
            if type(error) is not ValueError:
                raise
            where = f"{self.place(first_row)} and below" if first_row else self.path
            raise FileError(f"{where}: {error}") from None

    def _line_numbers(self) -> Iterator[int]:
        """Yield the line number of each row that is not skipped."""
        if self.format == "table":
            yield from (n for table in self._tables(1000) for n in self._labelled_rows(table).lines)
            return
        skipped = NO_LABEL if self.skip_unlabelled else set()
        with open_text(self.path, self.encoding) as file:
            rows = enumerate(map(tokens_of, file), 1)
            yield from (n for n, tokens in rows if tokens and tokens[0] not in skipped)

    def _sparse_chunks(self, chunk_rows: int) -> Iterator[tuple[Any, Any, None, int]]:
        options = self.format == "libffm", self.dtype, self.encoding, self.per_field
        for X, y in iter_rows(self.path, chunk_rows, *options):
            if self.skip_unlabelled and y is not None and not (kept := ~np.isnan(y)).all():
                yield X[kept], y[kept], None, len(X)
            else:
                yield X, y, None, len(X)

    def _tables(self, chunk_rows: int) -> Iterator[Table]:
        if is_parquet(self.path):
            return iter_parquet(self.path, chunk_rows)
        return iter_table(self.path, chunk_rows, self.layout, self.encoding, self.is_numeric)

    def _table_chunks(self, chunk_rows: int) -> Iterator[tuple[Table, Any, Any, int]]:
        y = weight = None
        for whole in self._tables(chunk_rows):
            table = self._labelled_rows(whole)
            with self.naming_errors(lines=table.lines):
                if self.target is not None and table.lines:
                    y = targets(Cells(name := match(self.target, table), table.pop(name)), y)
                if self.weight is not None and table.lines:
                    weight = weights(Cells(name := match(self.weight, table), table.pop(name)))
            yield table, y, weight, len(whole.lines)

    def _labelled_rows(self, table: Table) -> Table:
        """Return the rows that are not to be skipped."""
        if not self.skip_unlabelled or self.target is None:
            return table
        with self.naming_errors(lines=table.lines):
            cells = Cells(name := match(self.target, table), table[name])
            kept = ~np.array(cells.read(is_missing_label))[cells.codes]
        return table if kept.all() else Table(take(table, kept), compress(table.lines, kept))
