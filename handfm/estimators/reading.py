"""From the arguments of `fit` to a schema and the datasets that the training loop takes."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from handfm.data.dataset import Dataset, StreamedDataset
from handfm.data.examples import Examples
from handfm.data.messages import in_argument
from handfm.data.rows import Array, Rows
from handfm.encoding import frames, labels, targets
from handfm.encoding.encoder import Encoder
from handfm.encoding.labels import LabelCounts
from handfm.encoding.schema import Schema
from handfm.estimators.streaming import Stream
from handfm.losses import Loss
from handfm.models.base import Model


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
        self, empty: Schema, X: Any, y: Any, classes: Any, more_to_come: bool
    ) -> tuple[Schema, Rows]:
        """Learn the features and the classes of a first training set, and return X as rows."""
        X, encoder = (X.sample, X.encoder) if (stream := _stream(X)) else (X, self.encoder)
        schema, rows = empty.learn(X, encoder, self.fields, self.model.has_kernel, more_to_come)
        if not self.loss.is_binary:
            return schema, rows
        if classes is not None:
            found = LabelCounts(targets.flat_target(classes, len(classes))).classes()
        else:
            counts = stream.labels if stream else LabelCounts(targets.flat_target(y, len(rows)))
            found = counts.classes(more_to_come)
        return replace(schema, classes=found), rows

    def extended_schema(self, schema: Schema, X: Any) -> tuple[Schema, Rows]:
        """Make room for the features that are new in X, and return X as rows."""
        grows = self.encoder is None or not self.encoder.__sklearn_is_fitted__()
        pieces: Any = [(X, 0)]
        if stream := _stream(X):  # only a vocabulary can learn more from every chunk than from one
            chunks = ((chunk.X, chunk.first_row) for chunk in stream.read())
            pieces = chunks if schema.encoder or schema.numbering else [(stream.sample, 0)]
        for piece, first_row in pieces:
            with frames.rows_from(first_row):
                schema, rows = schema.extend(piece, self.owner, self.fields, grows, self.undo)
        return schema, rows

    def datasets(
        self, schema: Schema, X: Any, rows: Rows | None, y: Any, weight: Any, eval_set: Any
    ) -> tuple[Dataset, Dataset | None]:
        """Return the training data and any validation set. `rows` is X, if it is encoded."""
        about: dict[str, Any] = {"shape": schema.shape, "has_classes": schema.classes is not None}
        if stream := _stream(X):
            file = self.files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            about |= {"n_rows": stream.n_rows, "chunk_rows": stream.chunk_rows}
            data: Dataset = StreamedDataset(
                chunks=stream.encode(schema, self._examples, file), **about
            )
        else:
            data = Dataset(chunks=[self._examples(schema, X, y, weight, rows)], **about)
        if self.linear_only is not None:
            found = [schema.features_of(self.linear_only, chunk.rows) for chunk in data]
            data.linear_only = np.unique(np.concatenate(found))
        class_weights = self._class_weights(schema.classes, data)
        if not any(data := data.weighted(class_weights)):
            raise ValueError("There are no rows, or all have a weight of zero: nothing to learn.")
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
            return labels.class_weights(self.class_weight, classes)
        totals = sum((np.bincount(y > 0, weight, 2) for _, y, weight in data), np.zeros(2))
        return totals.sum() / (2 * np.where(totals > 0, totals, 1))  # "balanced"


def _stream(X: Any) -> Stream | None:
    return X if isinstance(X, Stream) else None
