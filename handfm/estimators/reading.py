"""From the arguments of `fit` to a schema and the datasets that the training loop takes."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from handfm.data.centring import FAR_OFF_CENTRE, OFF_CENTRE
from handfm.data.dataset import ChunkFile, Dataset, StreamedDataset
from handfm.data.examples import Examples
from handfm.data.messages import in_argument
from handfm.data.rows import Array, Rows
from handfm.encoding import frames, targets
from handfm.encoding.assembly import FeatureNames
from handfm.encoding.encoder import Encoder, fit_chunks
from handfm.encoding.schema import Schema
from handfm.encoding.targets import LabelCounts
from handfm.io.data_file import Chunk
from handfm.losses import Loss
from handfm.models.base import Model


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
        X, n_rows = chunk.X, frames.n_rows(chunk.X)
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

        def encoded(chunk: Chunk) -> Examples:
            with frames.rows_from(chunk.first_row):
                return make(schema, chunk.X, chunk.y, chunk.weight)

        return ChunkFile.write(file, map(encoded, self.read()))


@dataclass
class Reader:
    """Reads the input of one call, as an estimator's hyperparameters say."""

    owner: str  # the estimator's name, for errors
    model: Model
    loss: Loss
    encoder: Encoder | None
    fields: Any
    linear_only: Any
    class_weight: Mapping[Any, float] | str | None
    files: ExitStack  # closes the temporary files when the call ends
    undo: ExitStack  # undoes the growth of an encoder, if the call fails

    def new_schema(
        self, empty: Schema, X: Any, y: Any, classes: Any, more_to_come: bool, may_centre: bool
    ) -> tuple[Schema, Rows]:
        """Learn the features and the classes of a first training set, and return X as rows."""
        first, encoder = (X.sample, X.encoder) if isinstance(X, Stream) else (X, self.encoder)
        off_centre = OFF_CENTRE if self.model.is_multilinear else FAR_OFF_CENTRE
        how = self.fields, self.model.has_kernel, more_to_come, off_centre * may_centre
        schema, rows = empty.learn(first, encoder, *how)
        if not self.loss.has_classes:
            return schema, rows
        if classes is not None:
            found = LabelCounts(targets.flat_target(classes, len(classes))).classes(are_named=True)
        elif isinstance(X, Stream):
            found = X.labels.classes()
        else:
            found = LabelCounts(targets.flat_target(y, len(rows))).classes(more_to_come)
        return replace(schema, classes=found), rows

    def extended_schema(self, schema: Schema, X: Any) -> tuple[Schema, Rows]:
        """Make room for the features that are new in X, and return X as rows."""
        grows = self.encoder is None or not self.encoder.__sklearn_is_fitted__()
        pieces: Any = [(X, 0)]
        if isinstance(X, Stream):  # only a vocabulary can learn more from every chunk than from one
            chunks = ((chunk.X, chunk.first_row) for chunk in X.read())
            pieces = chunks if schema.encoder or schema.numbering else [(X.sample, 0)]
        for piece, first_row in pieces:
            with frames.rows_from(first_row):
                schema, rows = schema.extend(piece, self.owner, self.fields, grows, self.undo)
        return schema, rows

    def datasets(
        self, schema: Schema, X: Any, rows: Rows | None, y: Any, weight: Any, eval_set: Any
    ) -> tuple[Dataset, Dataset | None]:
        """Return the training data and any validation set. `rows` is X, if it is encoded."""
        about: dict[str, Any] = {"shape": schema.shape, "has_classes": schema.classes is not None}
        if isinstance(X, Stream):
            file = self.files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            about |= {"n_rows": X.n_rows, "chunk_rows": X.chunk_rows}
            data: Dataset = StreamedDataset(chunks=X.encode(schema, self._examples, file), **about)
        else:
            data = Dataset(chunks=[self._examples(schema, X, y, weight, rows)], **about)
        if self.linear_only is not None:
            found = [schema.features_of(self.linear_only, chunk.rows) for chunk in data]
            data.linear_only = np.unique(np.concatenate(found))
        class_weights = self._class_weights(schema.classes, data)
        if not any(data := data.weighted(class_weights)):
            raise ValueError("There are no rows, or all have a weight of zero: nothing to learn.")
        if isinstance(names := schema.feature_names, FeatureNames):
            data.other_features, data.knots = names.other_features(), names.knots()
        if eval_set is None:
            return data, None
        with in_argument("eval_set"):
            examples = self._examples(schema, *eval_set).weighted(class_weights)
        return data, data.validation_set(examples)

    def _examples(
        self, schema: Schema, X: Any, y: Any, weight: Any = None, rows: Rows | None = None
    ) -> Examples:
        rows = schema.rows(X, self.owner) if rows is None else rows
        numbers = targets.numbers(y, len(rows), schema.classes)
        self.loss.check_targets(numbers)
        return Examples(rows, numbers, targets.sample_weights(weight, len(rows)))

    def _class_weights(self, classes: Array | None, data: Dataset) -> Array:
        if self.class_weight is None or classes is None:
            return np.ones(2)
        if isinstance(self.class_weight, Mapping):
            return targets.class_weights(self.class_weight, classes)
        C = len(classes)
        counts = (np.bincount(np.maximum(y, 0).astype(int), weight, C) for _, y, weight in data)
        totals = sum(counts, np.zeros(C))
        return totals.sum() / (C * np.where(totals > 0, totals, 1))  # "balanced"
