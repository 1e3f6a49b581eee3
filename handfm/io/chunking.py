"""Regrouping the pieces that a parser yields into chunks of the size that its caller wants."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar

Piece = TypeVar("Piece")
ALL_ROWS = 2**62  # a chunk size that makes the whole file one chunk


def regroup(
    pieces: Iterable[tuple[Piece, int]], chunk_rows: int
) -> Iterator[Iterator[tuple[Piece, slice]]]:
    """Take pieces with their numbers of rows, and yield the slices that make up each chunk.

    Each slice must be used before the next is taken, because a parser may reuse its arrays.
    """

    def slices() -> Iterator[tuple[int, Piece, slice]]:
        end = 0
        for piece, n_rows in pieces:
            start, end = end, end + n_rows
            for chunk in range(start // chunk_rows, (end - 1) // chunk_rows + 1):
                offset = chunk * chunk_rows - start
                yield chunk, piece, slice(max(offset, 0), min(offset + chunk_rows, n_rows))

    for _, group in groupby(slices(), lambda item: item[0]):
        yield ((piece, part) for _, piece, part in group)
