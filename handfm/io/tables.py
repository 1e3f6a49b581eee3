"""Reading a table of any kind, from one file or from a folder of parts."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from handfm.data.messages import option
from handfm.encoding.cells import as_list
from handfm.encoding.frames import is_arrow, listed
from handfm.io.chunking import Piece
from handfm.io.delimited import LAYOUT, TextOptions, delimited_pieces
from handfm.io.json_lines import is_json, json_pieces
from handfm.io.opening import FilePath, parts_of
from handfm.io.parquet import is_parquet, parquet_pieces


def table_pieces(path: FilePath, options: TextOptions) -> Iterator[Piece]:
    """Yield pieces that all have the same columns."""
    parts, names = parts_of(path), None
    if not is_parquet(parts[0]) and not any(is_json(part, options.encoding) for part in parts):
        pieces = delimited_pieces(parts, options)
    elif given := [name for name in LAYOUT if getattr(options, name) is not None]:
        raise ValueError(f"{option(given[0])} is for text such as CSV, and {path} is not that.")
    elif is_parquet(parts[0]):
        pieces = (piece for part in parts for piece in parquet_pieces(part))
    else:
        pieces = json_pieces(parts, options.encoding, options.fitted_columns)
    for piece in pieces:
        # Spark and DuckDB keep a column that they partition by in folders' names: day=3/part-0.
        folders = Path(piece.path).relative_to(path).parent.as_posix()
        for name, cell in re.findall("([^/=]+)=([^/]*)", folders):
            cell = unquote(cell).replace("__HIVE_DEFAULT_PARTITION__", "")
            piece.X.setdefault(unquote(name), [cell] * piece.n_rows)
        if odd := piece.X.keys() ^ (names := names or set(piece.X)):
            raise ValueError(
                f"{piece.path} differs from the first part in the columns {listed(sorted(odd))}. "
                "Keep only the parts of one table in the folder."
            )
        yield piece


def joined_table(parts: Iterable[tuple[Piece, slice]]) -> dict[str, Any]:
    """Join slices of pieces into one dict of columns."""
    columns: dict[str, list[Any]] = {}
    for piece, part in parts:
        for name, cells in piece.X.items():
            columns.setdefault(name, []).append(cells[part])
    return {name: _joined(columns.pop(name)) for name in list(columns)}


def _joined(slices: list[Any]) -> Any:
    if all(is_arrow(cells) and cells.type == slices[0].type for cells in slices):
        return sys.modules["pyarrow"].chunked_array(slices)
    return [cell for cells in slices for cell in as_list(cells)]
