"""`Stream`: training data that is too large for memory, and is read a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from handfm.data.dataset import ChunkFile
from handfm.data.examples import Examples
from handfm.data.messages import warn
from handfm.data.rows import Rows
from handfm.encoding import frames, targets
from handfm.encoding.encoder import Encoder, fit_chunks
from handfm.encoding.labels import LabelCounts
from handfm.encoding.schema import Schema
from handfm.io.data_file import Chunk


class Stream:
    """The result of a first pass over some chunks. `fit` takes it as X, and makes a second pass.

    `read()` yields the chunks. The first pass fits `encoder`, if one is given.
    """

    def __init__(self, read: Callable[[], Iterable[Chunk]], encoder: Encoder | None) -> None:
        self.read, self.encoder = read, encoder
        self.labels, self.n_rows, self.chunk_rows = LabelCounts(), 0, 0
        self.sample: Any = None  # one chunk's X. If that is `Rows`, it is as wide as any chunk
        tables = map(self._note, read())
        if encoder is not None:
            fit_chunks(encoder, tables)
        for _ in tables:
            pass

    def _note(self, chunk: Chunk) -> Any:
        X = chunk.X
        n_rows = len(X) if isinstance(X, Rows) else frames.n_rows(X)
        if chunk.y is not None:
            with frames.rows_from(chunk.first_row):
                y = targets.flat_target(chunk.y, n_rows)
            self.labels.add(y)
        if isinstance(X, Rows) and self.sample is not None:
            names = ("n_features", "n_fields")
            X = X._replace(**{n: max(getattr(X, n), getattr(self.sample, n)) for n in names})
        self.sample, self.n_rows = X, self.n_rows + n_rows
        self.chunk_rows = max(self.chunk_rows, n_rows)
        return chunk.X

    def encode(self, schema: Schema, make: Callable[..., Examples], file: IO[bytes]) -> ChunkFile:
        """Write the encoded chunks to a temporary file. `make` encodes one of them."""

        def encoded() -> Iterator[Examples]:
            rises = falls = 0
            last = np.empty(0)
            for X, y, weight, first_row in self.read():
                with frames.rows_from(first_row):
                    examples = make(schema, X, y, weight)
                steps, last = np.diff(np.concatenate((last, examples.y))), examples.y[-1:]
                rises, falls = rises + int(np.sum(steps > 0)), falls + int(np.sum(steps < 0))
                yield examples
            n_chunks = -(-self.n_rows // self.chunk_rows)
            if n_chunks > 1 and rises + falls and min(rises, falls) <= n_chunks // 4:
                warn(
                    "The file looks sorted by its target. --stream shuffles only within a chunk, "
                    "so the model will be biased towards the last rows. Shuffle the lines first."
                )

        return ChunkFile.write(file, encoded())
