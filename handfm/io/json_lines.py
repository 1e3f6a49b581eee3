"""Reading JSON Lines, in which each line is an object that holds one row."""

import json
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from handfm.encoding.frames import candidates
from handfm.io.chunking import Piece
from handfm.io.opening import MAX_LINE, FilePath, open_text
from handfm.io.records import checked_lines

_BATCH_ROWS = 10_000
# An object on one line, or else the start of other JSON, which must not be read as CSV either.
_JSON = re.compile(r'\ufeff?\s*(\{\s*(".*)?\}\s*(\n|$)|\{\s*\n|\[\s*\{)')


def is_json(path: FilePath, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        return bool(_JSON.match(file.read(100) + file.readline(MAX_LINE)))


def json_pieces(parts: list[FilePath], encoding: str, known: Collection[str]) -> Iterator[Piece]:
    """Yield columns of typed cells, with None wherever a row lacks a key. A model has `known`."""
    # Spark leaves out the key of a missing cell, so only a whole pass shows all the columns.
    names = dict.fromkeys(n for path in parts for _, row in _objects(path, encoding) for n in row)
    absent = [name for name, alike in candidates(known, names, ()).items() if not alike]
    if 2 * len(absent) <= len(known):  # otherwise this is another table, and is refused as one
        names |= dict.fromkeys(absent)
    for path in parts:
        objects = _objects(path, encoding)
        while batch := dict(islice(objects, _BATCH_ROWS)):
            X = {name: [row.get(name) for row in batch.values()] for name in names}
            yield Piece(X, None, len(batch), path, list(batch))


def _objects(path: FilePath, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    with open_text(path, encoding) as file:
        for line, text in enumerate(checked_lines(file, path), 1):
            try:
                if text.strip():
                    yield line, dict(_flattened(json.loads(text)))
            except (ValueError, AttributeError, RecursionError):
                raise ValueError(
                    f"{path}, line {line}: this is not one whole JSON object. Save the table as "
                    'JSON Lines, as to_json(orient="records", lines=True) does in pandas.'
                ) from None


def _flattened(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the cells of nested objects under names such as user.age."""
    for key, cell in row.items():
        if isinstance(cell, dict):
            yield from _flattened(cell, f"{prefix}{key}.")
        else:
            yield prefix + key, cell
