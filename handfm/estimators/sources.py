"""Where training rows come from: memory, or a stream of any length. `fit` treats both alike."""

from __future__ import annotations

import copy
import pickle
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from handfm.data.examples import Examples, joined
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.encoding.encoder import Encoder
from handfm.estimators.reading import Schema
from handfm.solvers.weights import SPLIT

MIN_VALIDATION_ROWS = 5  # fewer say nothing, so none are held out
MIN_HOLD_OUT = 10_000  # a stream holds out at most this many rows, or one chunk if that is more

Teach = Callable[[Schema | None, Any], tuple[Schema, Rows]]  # a schema learns from X
MakeExamples = Callable[[Any, Any, Any], Examples]  # from X or its Rows, y and the weights
Chunks = Iterable[Examples]  # that can be gone through again and again


@dataclass
class Source:
    """Rows in memory. The command line adds what it has found out about its file."""

    X: Any
    y: Any
    weight: Any = None
    classes: Any = None  # both labels, if they are known beforehand
    encoder: Encoder | None = None  # fitted on these very rows
    target_name: str | None = None

    def teach(self, schema: Schema | None, teach: Teach) -> tuple[Schema, Rows | None]:
        """The schema that covers these rows, and the rows themselves if they are at hand."""
        return teach(schema, self.X)

    def examples(self, rows: Rows | None, make: MakeExamples, stack: ExitStack) -> Chunks:
        return [make(self.X if rows is None else rows, self.y, self.weight)]

    def weighted(self, chunks: Any, class_weights: Array) -> Chunks:
        return [found for chunk in chunks if len((found := chunk.weighted(class_weights)).y)]

    def followed_by(self, chunks: Any, more: Examples) -> Chunks:
        return [joined([*chunks, more])]

    def split(
        self, chunks: Any, settings: Any, seed: int, by_class: bool
    ) -> tuple[Chunks, Examples] | None:
        """Training and validation rows, or None if there are too few to hold any out."""
        (examples,), fraction = chunks, settings.validation_fraction
        is_valid = np.zeros(n := len(examples.y), bool)
        if settings.hold_out == "last":
            is_valid[max(n - round(fraction * n), 1) :] = True
        else:  # with each class in its share
            rng = np.random.default_rng([seed, SPLIT])
            groups = examples.y > 0 if by_class else np.zeros(n, bool)
            for group in np.unique(groups):
                members = np.flatnonzero(groups == group)
                if len(members) < 2:
                    return None
                count = min(max(round(fraction * len(members)), 1), len(members) - 1)
                is_valid[rng.choice(members, count, replace=False)] = True
        valid = examples.take(is_valid)
        can_judge = _can_judge(valid, by_class, settings.hold_out)
        return ([examples.take(~is_valid)], valid) if can_judge else None


@dataclass(kw_only=True)
class Stream(Source):
    """Rows that are read a chunk at a time, and wait in a temporary file once they are encoded.

    `X()` yields (X, y, weight, how many rows came before) for each chunk, and `y` is unused.
    """

    n_rows: int
    chunk_rows: int
    widths: dict[str, Any]  # attributes of `Rows` that cover all the chunks
    naming_errors: Callable[[int], AbstractContextManager[Any]] = nullcontext

    def teach(self, schema: Schema | None, teach: Teach) -> tuple[Schema, Rows | None]:
        is_new = schema is None
        for X, _, _, first_row in self.X():
            if isinstance(X, Rows):
                X = X._replace(**self.widths)
            with self.naming_errors(first_row):
                schema, _ = teach(schema, X)
            if is_new or not (schema.encoder or schema.numbering):
                break  # only an older vocabulary has anything to learn from further chunks
        assert schema is not None
        return schema, None

    def examples(self, rows: Rows | None, make: MakeExamples, stack: ExitStack) -> Chunks:
        def encoded() -> Iterator[Examples]:
            for X, y, weight, first_row in self.X():
                with self.naming_errors(first_row):
                    examples = make(X, y, weight)
                yield examples

        return _Spooled(stack.enter_context(tempfile.TemporaryFile()), _warn_if_sorted(encoded()))

    def weighted(self, chunks: Any, class_weights: Array) -> Chunks:
        return chunks.changed(class_weights=class_weights)

    def followed_by(self, chunks: Any, more: Examples) -> Chunks:
        return chunks.changed(more=[more])

    def split(
        self, chunks: Any, settings: Any, seed: int, by_class: bool
    ) -> tuple[Chunks, Examples] | None:
        most = max(self.chunk_rows, MIN_HOLD_OUT)
        share = min(settings.validation_fraction, most / self.n_rows)

        def is_valid(first_row: int, n: int) -> Array:
            if settings.hold_out == "last":
                return first_row + np.arange(n) >= self.n_rows - round(share * self.n_rows)
            stream = np.random.PCG64([seed, SPLIT]).advance(first_row)  # whatever the chunks' size
            return np.random.Generator(stream).random(n) < share

        parts = list(chunks.changed(chosen=is_valid))
        train = chunks.changed(chosen=lambda first_row, n: ~is_valid(first_row, n))
        can_judge = parts and _can_judge(valid := joined(parts), by_class, settings.hold_out)
        return (train, valid) if can_judge and any(train) else None


class _Spooled:
    """Chunks in a nameless temporary file. Only the `chosen` rows of each are read."""

    def __init__(self, file: IO[bytes], chunks: Iterable[Examples]) -> None:
        self.class_weights = np.ones(2)
        self.chosen: Callable[[int, int], Array] = lambda first_row, n: np.ones(n, bool)
        self.more: list[Examples] = []  # in memory, and read last
        self._file, self._starts = file, []
        for rows, y, weight in chunks:
            self._starts.append(file.tell())
            nameless = rows._replace(feature_names=None, field_names=None)
            pickle.dump(Examples(nameless, y, weight), file, protocol=5)

    def changed(self, **changes: Any) -> _Spooled:
        vars(other := copy.copy(self)).update(changes)
        return other

    def __iter__(self) -> Iterator[Examples]:
        first_row = 0
        for start in self._starts:
            self._file.seek(start)
            rows, y, weight = pickle.load(self._file)
            weight = weight * self.chosen(first_row, len(y))
            first_row += len(y)
            if len((examples := Examples(rows, y, weight).weighted(self.class_weights)).y):
                yield examples
        yield from self.more


def _can_judge(valid: Examples, by_class: bool, hold_out: str) -> bool:
    if len(valid.y) < MIN_VALIDATION_ROWS:
        return False
    is_one_class = by_class and np.ptp(valid.y) == 0
    if is_one_class and hold_out == "last":
        raise ValueError(
            f"The last {len(valid.y):,} rows are all of one class, so early stopping can't judge "
            f"by them. Put the rows in time order, raise {setting('validation_fraction')}, or use "
            f"{setting('hold_out', 'random')}."
        )
    return not is_one_class


def _warn_if_sorted(chunks: Iterable[Examples]) -> Iterator[Examples]:
    rises = falls = n_chunks = 0
    last = np.empty(0)
    for chunk in chunks:
        steps = np.diff(np.concatenate((last, chunk.y)))
        rises, falls = rises + int(np.sum(steps > 0)), falls + int(np.sum(steps < 0))
        last, n_chunks = chunk.y[-1:], n_chunks + 1
        yield chunk
    if n_chunks > 1 and rises + falls and min(rises, falls) <= n_chunks // 4:
        warnings.warn(
            "The file looks sorted by its target. --stream shuffles only within a chunk, so the "
            "model will lean towards the last rows. Shuffle the file's lines first.",
            stacklevel=1,
        )
