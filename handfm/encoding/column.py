"""`Column`: the interface through which each kind of column becomes the entries of one field.

A column owns a fixed block of features from `start`, of which the first is `<missing>`.
Categories are numbered apart from that block, so that more can be added later.

Fitting is `read` (which may fail, and changes nothing), `count`, then `finish_fit`. Encoding is
written twice: `encode` is for a whole column, and `encode_one` for one cell, in plain Python.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from handfm.data.rows import Array
from handfm.encoding.cells import Cells
from handfm.encoding.notation import Notation


class Entries(NamedTuple):
    """One column's entries, in row order."""

    features: Array
    values: Array | None = None  # None: all are 1
    lengths: Array | None = None  # (rows,) how many each row has; None: one


class Column:
    kind: str
    notation = Notation()  # for the columns in rows that the first release pickled

    def __init__(self, name: str, notation: Notation) -> None:
        self.name, self.notation, self.start = name, notation, 0

    @property
    def field_name(self) -> str:
        return self.name

    def read(self, cells: Cells) -> Any:
        """Return what `count` needs to know about these cells."""
        raise NotImplementedError

    def count(self, reading: Any) -> None:
        """Add more cells to the column's statistics."""

    def finish_fit(self, n_bins: int, hash_size: int) -> None:
        """Decide the block of features, which never changes afterwards."""

    def width(self) -> int:
        """Return the size of the fixed block."""
        return 2

    def names(self) -> Iterator[tuple[int, str]]:
        """Yield each feature's number and name."""
        yield self.start, f"{self.field_name}=<missing>"

    def encode(self, cells: Cells) -> Entries:
        raise NotImplementedError

    def encode_one(self, value: Any) -> list[tuple[int, float]]:
        raise NotImplementedError
