"""Regrouping the pieces that a parser yields into chunks of the size that its caller wants."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from handfm.data.rows import Array
from handfm.io.opening import FilePath

ALL_ROWS = 2**62  # a chunk size that makes the whole file one chunk


class Piece(NamedTuple):
    """Some rows of one file, as many as its parser finds convenient."""

    X: Any  # `Rows`, or a dict of columns
    y: Array | None  # the labels of sparse text. A table's are still among its columns
    n_rows: int
    path: FilePath
    lines: Iterable[int]  # the line on which each row starts
    found: dict[str, Any] = {}  # how a table's text was read, for `TextOptions.earlier`


def regroup(pieces: Iterable[Piece], chunk_rows: int) -> Iterator[Iterator[tuple[Piece, slice]]]:
    """Yield the slices of the pieces that make up each chunk.

    Each slice must be used before the next is taken, because a parser may reuse its arrays.
    """

    def slices() -> Iterator[tuple[int, Piece, slice]]:
        end = 0
        for piece in pieces:
            start, end = end, end + piece.n_rows
            for chunk in range(start // chunk_rows, (end - 1) // chunk_rows + 1):
                offset = chunk * chunk_rows - start
                yield chunk, piece, slice(max(offset, 0), offset + chunk_rows)

    for _, group in groupby(slices(), lambda item: item[0]):
        yield ((piece, part) for _, piece, part in group)
