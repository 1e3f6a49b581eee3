"""Parsing libsvm and libffm text with the compiled scanner. Importing this imports Numba."""

from typing import Any

import numpy as np

from handfm.data.rows import Rows
from handfm.io.sparse_lines import Block, parse_floats, width
from handfm.kernels.scanner import scan


class Scanner:
    """Scans block after block into the same arrays, so each result lasts until the next call."""

    def __init__(self, has_fields: bool, dtype: np.dtype[Any]) -> None:
        self.has_fields, self.dtype = has_fields, dtype
        self._reserve(0)

    def _reserve(self, size: int) -> None:
        # Allocate for the worst case: a token and its separator take 2 bytes, and an entry 4.
        self.size, tokens, entries = size, size // 2 + 1, size // 4 + 1
        self.labels, self.indptr = np.empty(tokens), np.zeros(tokens + 1, np.int64)
        self.fields, self.indices = np.empty(entries, np.int32), np.empty(entries, np.int32)
        self.values = np.empty(entries, self.dtype)
        self.deferred = np.empty((tokens, 3), np.int64)  # numbers that Python must round

    def scan(self, text: str, has_labels: bool) -> Block | None:
        """Return the rows of some whole lines, or None if any line needs the Python parser."""
        data = (text if text.endswith("\n") else text + "\n").encode(errors="replace")
        if len(data) > self.size:
            self._reserve(len(data) + len(data) // 8)
        outputs = self.labels, self.indptr, self.fields, self.indices, self.values, self.deferred
        n_rows, n_deferred, n_lines, is_canonical = scan(
            np.frombuffer(data, np.uint8), self.has_fields, has_labels, *outputs
        )
        if n_rows < 0:
            return None
        starts, ends, positions = self.deferred[:n_deferred].T
        for array, chosen, slots in (
            (self.values, positions >= 0, positions),
            (self.labels, positions < 0, -1 - positions),
        ):
            spans = zip(starts[chosen].tolist(), ends[chosen].tolist(), strict=True)
            numbers = parse_floats([data[start:end].decode() for start, end in spans], array.dtype)
            if not np.isfinite(numbers).all():
                return None
            array[slots[chosen]] = numbers
            is_canonical = is_canonical and bool(numbers.all())
        end = self.indptr[n_rows]
        indices, fields = self.indices[:end], self.fields[:end] if self.has_fields else None
        arrays = self.indptr[: n_rows + 1], indices, self.values[:end], fields
        labels = self.labels[:n_rows] if has_labels else None
        if is_canonical:  # sorted, with no repeat or zero
            return Rows._trusted(*arrays, width(indices), width(fields)), labels, n_lines
        try:
            return Rows(*arrays), labels, n_lines
        except ValueError:  # a sum of repeats has overflowed
            return None
