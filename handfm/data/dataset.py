"""`Dataset`: the examples that a classifier or a regressor trains on, in memory or on disk."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import IO, Any

import numpy as np

from handfm.data import repeats
from handfm.data.examples import Examples, concatenate
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.data.statistics import DataStatistics

SPLIT = 2  # tells the split's random stream from the others that follow from the same seed
MIN_VALIDATION_ROWS = 5  # fewer rows measure nothing, so then there is no validation set
PIECES = 16  # of each chunk on disk
STREAM_VALIDATION_ROWS = 10_000  # a stream validates on this many rows, or on one chunk if larger


@dataclass(kw_only=True)
class Dataset:
    """Examples in memory. Iterating gives them in chunks, and here there is only one."""

    chunks: Iterable[Examples]
    shape: tuple[int, int]  # the numbers of features and of fields that a model needs
    has_classes: bool
    linear_only: Array = field(default_factory=lambda: np.empty(0, np.intp))  # feature numbers
    feature_fields: Array | None = None  # (features,) given if a table says where each belongs
    other_features: dict[int, int] = field(default_factory=dict)  # each field's `<other>`, if any
    knots: Array = field(default_factory=lambda: np.empty(0, np.intp))  # of smooth columns
    n_copies: float = 1.0  # how often the average row is there, if its copies could not be removed
    cache: dict[str, Any] = field(default_factory=dict)  # shared by the datasets made from this one

    def __iter__(self) -> Iterator[Examples]:
        return iter(self.chunks)

    @cached_property
    def statistics(self) -> DataStatistics:
        return DataStatistics(
            self.chunks, self.shape[0], self.linear_only, self.knots, self.n_copies
        )

    def weighted(self, class_weights: Array) -> Dataset:
        chunks = (chunk.weighted(class_weights) for chunk in self)
        return replace(self, chunks=[chunk for chunk in chunks if len(chunk.y)])

    def followed_by(self, more: Dataset) -> Dataset:
        return replace(self, chunks=[concatenate([*self, *more])])

    def sample(self, most: int) -> Examples:
        """Return evenly spaced rows, which do not depend on the size of the chunks."""
        step, parts, n_before = self.statistics.n_rows // most + 1, [], 0
        for chunk in self:
            parts.append(chunk.take(np.arange(-n_before % step, len(chunk.y), step)))
            n_before += len(chunk.y)
        return concatenate(parts)

    def interleaved(self) -> Dataset:
        """Return the same rows, such that shuffling each chunk is enough if they are sorted."""
        return self

    def without_copies(self) -> Dataset:
        return replace(self, chunks=list(map(repeats.without_copies, self)))

    def split(self, fraction: float, hold_out: str, seed: int) -> tuple[Dataset, Dataset] | None:
        """Return a training set and a validation set, or None if there are too few rows."""
        (examples,) = self
        is_valid = np.zeros(n := len(examples.y), bool)
        if hold_out == "last":
            is_valid[max(n - round(fraction * n), 1) :] = True
        else:  # a stratified split, which keeps the proportions of the classes
            rng = np.random.default_rng([seed, SPLIT])
            strata = examples.y if self.has_classes else np.zeros(n)
            for stratum in np.unique(strata):
                members = np.flatnonzero(strata == stratum)  # a class of one row is only trained on
                count = min(max(round(fraction * len(members)), 1), len(members) - 1)
                is_valid[rng.choice(members, count, replace=False)] = True
        training_set = replace(self, chunks=[examples.take(~is_valid)])
        return self._if_usable(training_set, examples.take(is_valid), hold_out)

    def validation_set(self, examples: Examples) -> Dataset:
        """Return these examples as a dataset in memory, with the same features."""
        return Dataset(chunks=[examples], shape=self.shape, has_classes=self.has_classes)

    def _if_usable(
        self, training_set: Dataset, valid: Examples, hold_out: str
    ) -> tuple[Dataset, Dataset] | None:
        if len(valid.y) < MIN_VALIDATION_ROWS:
            return None
        is_one_class = self.has_classes and np.ptp(valid.y) == 0
        if is_one_class and hold_out == "last":
            raise ValueError(
                f"The last {len(valid.y):,} rows are all of one class, so they can't be the "
                f"validation set. Put the rows in time order, raise "
                f"{setting('validation_fraction')}, or use {setting('hold_out', 'random')}."
            )
        return None if is_one_class else (training_set, self.validation_set(valid))


@dataclass(frozen=True)
class ChunkFile:
    """Chunks of examples in a temporary file, which every epoch reads again."""

    file: IO[bytes]
    pieces: list[tuple[int, int]]  # the offset and the first row of each piece of a chunk
    is_interleaved: bool = False  # if so, each chunk is made of pieces from all over the file
    class_weights: Array = field(default_factory=lambda: np.ones(2))
    # Given how many rows came before a chunk, and the chunk's rows, this says which ones to read.
    select: Callable[[int, Rows], Array] = lambda first_row, rows: np.ones(len(rows), bool)
    appended: Iterable[Examples] = ()  # these are in memory, and are read last

    @classmethod
    def write(cls, file: IO[bytes], chunks: Iterable[Examples]) -> ChunkFile:
        pieces, first_row = [], 0
        for chunk in chunks:
            chunk = chunk._replace(rows=chunk.rows._replace(feature_names=None, field_names=None))
            for start, stop in pairwise(np.linspace(0, len(chunk.y), PIECES + 1, dtype=int)):
                pieces.append((file.tell(), first_row + int(start)))
                pickle.dump(chunk.take(slice(start, stop)), file, protocol=5)
            first_row += len(chunk.y)
        return cls(file, pieces)

    def __iter__(self) -> Iterator[Examples]:
        places = np.reshape(self.pieces, (-1, PIECES, 2))  # (chunks, pieces, 2)
        if self.is_interleaved:
            places = places.reshape(PIECES, -1, 2).swapaxes(0, 1)
        for pieces in places.tolist():
            chunk = concatenate([self._read(*piece) for piece in pieces])
            if len(chunk.y):
                yield chunk
        yield from self.appended

    def _read(self, offset: int, first_row: int) -> Examples:
        self.file.seek(offset)
        rows, y, weight = pickle.load(self.file)
        return Examples(rows, y, weight * self.select(first_row, rows)).weighted(self.class_weights)


@dataclass(kw_only=True)
class StreamedDataset(Dataset):
    """Examples on disk. Only one chunk, and the validation set, are in memory at a time."""

    chunks: ChunkFile
    n_rows: int
    chunk_rows: int

    def weighted(self, class_weights: Array) -> Dataset:
        return replace(self, chunks=replace(self.chunks, class_weights=class_weights))

    def followed_by(self, more: Dataset) -> Dataset:
        return replace(self, chunks=replace(self.chunks, appended=more))

    def interleaved(self) -> Dataset:
        return replace(self, chunks=replace(self.chunks, is_interleaved=True))

    def without_copies(self) -> Dataset:
        return self  # a copy may be in any other chunk, so `split` only keeps copies together

    def split(self, fraction: float, hold_out: str, seed: int) -> tuple[Dataset, Dataset] | None:
        fraction = min(fraction, max(self.chunk_rows, STREAM_VALIDATION_ROWS) / self.n_rows)

        def by_content(first_row: int, rows: Rows) -> Array:
            return repeats.row_hashes(rows).sum(axis=0) / 2**64 < fraction

        def by_place(first_row: int, rows: Rows) -> Array:
            if hold_out == "last":
                first_valid = self.n_rows - round(fraction * self.n_rows)
                return first_row + np.arange(len(rows)) >= first_valid
            # Row i always gets the ith random number, whatever the size of the chunks.
            bits = np.random.PCG64([seed, SPLIT]).advance(first_row)
            return np.random.Generator(bits).random(len(rows)) < fraction

        is_valid, valid = by_content, None if hold_out == "last" else self._selected(by_content)
        if valid is not None and repeats.has_copies(valid):
            hashes = repeats.example_hashes(valid)
            self.n_copies = len(hashes) / len(np.unique(hashes))  # the refit needs this too
        else:
            is_valid, valid = by_place, self._selected(by_place)
        rest = replace(self.chunks, select=lambda first_row, rows: ~is_valid(first_row, rows))
        if valid is None or not any(rest):
            return None
        return self._if_usable(replace(self, chunks=rest), valid, hold_out)

    def _selected(self, select: Callable[[int, Rows], Array]) -> Examples | None:
        chunks = list(replace(self.chunks, select=select))
        return concatenate(chunks) if chunks else None
