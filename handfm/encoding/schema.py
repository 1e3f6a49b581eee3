"""`Schema`: the one path from whatever a caller passes as X to checked `Rows`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from handfm.data.centring import FAR_OFF_CENTRE, centred, find_centres
from handfm.data.limits import MAX_FIELDS, MAX_IMPLICIT_FIELDS
from handfm.data.messages import option, setting, warn
from handfm.data.rows import Array, Rows, canonical, checked_indices, from_matrix
from handfm.encoding import frames
from handfm.encoding.assembly import FeatureNames
from handfm.encoding.encoder import Encoder
from handfm.encoding.numbering import Numbering, is_marked


@dataclass(frozen=True)
class Schema:
    """What a classifier or a regressor knows about its input."""

    dtype: str
    normalize: bool = False
    field_aware: bool = False
    n_features: int = 0
    n_fields: int = 0
    encoder: Encoder | None = None
    column_fields: Array | None = None  # the field of each column of a matrix
    feature_names: Sequence[str] | None = None
    field_names: Sequence[str] | None = None
    given_fields: Any = None  # the hyperparameter that `column_fields` was last found to agree with
    centres: Rows | None = None  # one row, which is subtracted from every row
    classes: Array | None = None  # a classifier's labels. Of two, the second is positive
    mean_totals: Array | None = None  # (scores, 1 + columns), which centre the explanations
    target_name: str | None = None  # the column that the command line trained on
    source: dict[str, Any] = field(default_factory=dict)  # how the training input was read

    @property
    def shape(self) -> tuple[int, int]:
        """How many features and fields a model needs. Without fields, each column is one."""
        return self.n_features, self.n_fields or self.n_features

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def numbering(self) -> Numbering | None:
        """Each feature's field and index, if the training file's indices restart in each field."""
        return None if self.encoder else Numbering.of(self.feature_names)

    def learn(
        self,
        X: Any,
        encoder: Encoder | None,
        fields: Any,
        needs_fields: bool,
        more_to_come: bool,
        off_centre: float,
    ) -> tuple[Schema, Rows]:
        """Return this empty schema with the features of a first training set, and X as rows.

        If a field-aware model `needs_fields` and gets none, each column of X becomes a field.
        Unless `off_centre` is 0, columns that many standard deviations from zero are centred.
        """
        schema = self
        if frames.is_table(X) and (encoder is not None or not _is_bare_matrix(X)):
            encoder = copy.copy(encoder) or Encoder()
            if encoder.__sklearn_is_fitted__():
                rows = encoder.transform(X)
            else:
                rows = encoder._extended(X)[0] if more_to_come else encoder.fit_transform(X)
            schema = replace(schema, encoder=encoder)
        elif encoder is not None:
            raise ValueError(
                f"encoder is set, but X is {type(X).__name__}, which is taken as it is. Pass a "
                "table (a DataFrame, or a dict of columns), or leave encoder out."
            )
        elif isinstance(X, Rows):
            rows = Numbering().renumbered(X) if is_marked(X) else X
        else:
            schema, rows = replace(schema, source={"matrix": True}), from_matrix(X)
            if not hasattr(X, "tocsr"):
                _warn_of_ids(X, *rows.shape)
        if len(rows) == 0 or rows.n_features == 0:
            raise ValueError(
                f"X has {len(rows)} sample(s) and {rows.n_features} feature(s) "
                f"(shape={rows.shape}) while a minimum of 1 is required."
            )
        if off_centre and not isinstance(rows.feature_names, FeatureNames):
            if self.field_aware and rows.fields is not None:
                off_centre = FAR_OFF_CENTRE
            schema = replace(schema, centres=find_centres(rows, off_centre))
        if not self.field_aware:
            return schema._covering(rows)
        if rows.fields is not None and fields is not None:
            raise ValueError(
                f"X has fields of its own, as tables do, so leave {setting('fields')} out."
            )
        if rows.fields is None and (needs_fields or fields is not None):
            numbers, names = _column_fields(fields, rows.n_features)
            schema = replace(schema, column_fields=numbers, n_fields=int(numbers.max()) + 1)
            schema = replace(schema, field_names=names, given_fields=fields)
        has_fields = rows.fields is not None or schema.column_fields is not None
        return replace(schema, field_aware=has_fields)._covering(rows)

    def conflicts(self, empty: Schema, encoder: Encoder | None, fields: Any) -> list[str]:
        """Return the names of the hyperparameters that no longer describe this schema."""
        holds = {
            "dtype": empty.dtype == self.dtype,
            "normalize": empty.normalize == self.normalize,
            "fields": fields is self.given_fields or self._has_fields(fields),
            "encoder": encoder is None or _is_earlier_form(encoder, self.encoder),
        }
        return [name for name, is_same in holds.items() if not is_same]

    def _has_fields(self, fields: Any) -> bool:
        if self.column_fields is None:
            return fields is None
        return np.array_equal(_column_fields(fields, self.n_features)[0], self.column_fields)

    def extend(
        self, X: Any, owner: str, fields: Any, encoder_grows: bool, undo: ExitStack
    ) -> tuple[Schema, Rows]:
        """Return the schema with room for whatever is new in more training data, and X as rows.

        A copy of the encoder would be costly, so it grows in place, and `undo` can reverse that.
        """
        if self.encoder is not None and frames.is_table(X) and encoder_grows:
            rows, shrink = self.encoder._extended(X)
            undo.callback(shrink)
            return self._covering(rows)
        rows = self._as_rows(X, owner)
        if self.encoder is not None:  # the encoder learns only from a table
            return self, self._finished(rows)
        if self.column_fields is not None and rows.n_features > self.n_features:
            raise ValueError(
                f"X has {rows.n_features} features, but {setting('fields')} covered "
                f"{self.n_features}. Give a field for every column that will ever appear."
            )
        return replace(self, given_fields=fields)._covering(rows)

    def rows(self, X: Any, owner: str) -> Rows:
        """Return X as rows that a kernel can trust. `owner` names the estimator in errors."""
        return self._finished(self._as_rows(X, owner))

    def _as_rows(self, X: Any, owner: str) -> Rows:
        if isinstance(X, Rows):
            if self.numbering is not None:
                return self.numbering.renumbered(X)
            if isinstance(X.feature_names, Numbering):
                raise ValueError(
                    f"{owner} was fitted on indices as they are written, so read these rows "
                    f"without {option('per_field', True)} too."
                )
            if "matrix" in self.source and (highest := X.indices.max(initial=0)) >= self.n_features:
                raise ValueError(
                    f"There is an index {highest}, but {owner} was fitted on a matrix with the "
                    f"columns 0 to {self.n_features - 1}. If the file counts from 1, every feature "
                    "is shifted. Number it from 0, as the matrix is, with no further columns."
                )
            return X._replace(feature_names=None) if is_marked(X) else X
        if self.encoder is not None:
            if not frames.is_table(X):
                raise ValueError(
                    f"{owner} was fitted on a table, and got {type(X).__name__}. Pass a DataFrame "
                    f"or a dict with the columns {', '.join(self.encoder.kinds_)}."
                )
            return self.encoder.transform(X)
        if isinstance(X, dict) and frames.is_table(X):
            raise ValueError(f"{owner} was fitted on a matrix or Rows, so it can't read a table.")
        rows = from_matrix(X)
        if rows.n_features != self.n_features:
            raise ValueError(
                f"X has {rows.n_features} features, but {owner} is expecting {self.n_features} "
                "features as input. Build it with the columns of the training matrix."
            )
        return rows

    def _covering(self, rows: Rows) -> tuple[Schema, Rows]:
        schema = self
        if rows.n_features >= self.n_features:
            names = rows.feature_names
            if names is None and rows.n_features == self.n_features:
                names = self.feature_names
            schema = replace(schema, n_features=rows.n_features, feature_names=names)
        if rows.n_fields > self.n_fields:
            schema = replace(schema, n_fields=rows.n_fields, field_names=rows.field_names)
        if self.field_aware and schema.n_fields > MAX_FIELDS:
            raise ValueError(
                f"X has {schema.n_fields:,} fields, and the limit is {MAX_FIELDS:,}. Number the "
                "fields from 0 without gaps, or use FM."
            )
        return schema, schema._finished(rows)

    def _finished(self, rows: Rows) -> Rows:
        if self.normalize:  # first, so that an unknown feature still counts in the length
            rows = _unit_length(rows)
        elif self.centres is not None:
            rows = centred(rows, self.centres)
        if rows.values.dtype != self.dtype:
            rows = _in_precision(rows, self.dtype)
        if rows.n_features > self.n_features:
            rows = rows._keep(rows.indices < self.n_features)._replace(n_features=self.n_features)
        if not self.field_aware:
            return rows
        if rows.fields is None:
            return self._with_column_fields(rows)
        if rows.n_fields > self.n_fields:
            rows = rows._keep(rows.fields < self.n_fields)._replace(n_fields=self.n_fields)
        return rows

    def _with_column_fields(self, rows: Rows) -> Rows:
        if self.column_fields is None:
            raise ValueError(
                "This model was fitted with a field for each entry, and X has no fields. Pass Rows "
                "with fields, as read_libffm and Encoder make them."
            )
        given = rows.indptr, rows.indices, rows.values, self.column_fields[rows.indices]
        arrays = given if self._fields_rise else canonical(*given)
        return Rows._trusted(*arrays, self.n_features, self.n_fields)

    @cached_property
    def _fields_rise(self) -> bool:
        """Whether a row that is sorted by column is then sorted by field as well."""
        return self.column_fields is not None and bool(np.all(np.diff(self.column_fields) >= 0))

    def feature_fields(self) -> Array | None:
        """The field of each feature of a table, even of one that no training row has."""
        if self.encoder is None:
            return None
        fields = np.zeros(self.n_features, np.intp)
        for number, column in enumerate(self.encoder._columns):
            fields[[feature for feature, _ in column.names()]] = number
        return fields

    def features_of(self, linear_only: Any, rows: Rows) -> Array:
        """Return the features of the columns that `linear_only` keeps out of the interactions."""
        if self.encoder is not None:
            return np.array(self.encoder._features_of(*map(str, linear_only)), np.intp)
        places = {name: number for number, name in enumerate(self.field_names or ())}
        features, fields = [], []
        for column in linear_only:
            if isinstance(column, bool | np.bool_):
                raise ValueError("linear_only takes the columns' numbers or names, not a mask.")
            if isinstance(column, Integral) and 0 <= int(column) < self.n_features:
                features.append(int(column))
            elif isinstance(column, str) and column in places and rows.fields is not None:
                fields.append(places[column])
            else:
                raise ValueError(
                    f"{setting('linear_only')} has {column!r}, which is no column of X. Give "
                    f"numbers from 0 to {self.n_features - 1}, or names if X has them."
                )
        in_fields: Any = rows.indices[np.isin(np.asarray(rows.fields), fields)] if fields else []
        return np.concatenate((features, in_fields)).astype(np.intp)


def _is_earlier_form(given: Encoder, fitted: Encoder | None) -> bool:
    """Return whether `fitted` could have come from the `encoder` hyperparameter."""

    def settings(encoder: Encoder) -> dict[str, Any]:  # a saved file has column names as text
        return encoder.get_params() | {
            "kinds": {str(n): k for n, k in (encoder.kinds or {}).items()}
        }

    if fitted is None or settings(given) != settings(fitted):
        return False
    is_same = (
        getattr(given, "kinds_", None) == fitted.kinds_ and given.n_features_ == fitted.n_features_
    )
    return is_same or not given.__sklearn_is_fitted__()


def _is_bare_matrix(table: Any) -> bool:
    """Whether this is pandas around a numeric array, with no column names to go by."""
    is_unnamed = frames.is_a(getattr(table, "columns", None), "pandas", "RangeIndex")
    return is_unnamed and all(dtype.kind in "fiu" for dtype in table.dtypes)


def _warn_of_ids(X: Any, n_rows: int, n_columns: int) -> None:
    """Name the columns of a dense matrix that may hold ids. A wide one holds pixels or counts."""
    if n_rows < 100 or n_columns > 50:
        return
    sample = np.asarray(X)[:: n_rows // 10_000 + 1].astype(np.float64)
    if columns := [j for j, x in enumerate(sample.T) if _looks_like_ids(x)]:
        warn(
            f"The whole numbers in X's columns {columns} could be ids, but a matrix is read as "
            "amounts. If they are ids, pass X as a table, such as pandas.DataFrame(X), and give "
            f"the model encoder=Encoder({dict.fromkeys(columns, 'categorical')})."
        )


def _looks_like_ids(x: Array) -> bool:
    """Ids repeat, and count from 0 or 1 unless they are many. Amounts thin out at the top."""
    distinct = np.unique(x)
    if not 8 <= len(distinct) <= len(x) / 2 or distinct[0] < 0 or np.any(distinct % 1):
        return False
    is_many, starts_low = len(distinct) > 200, distinct[0] <= 1
    if is_many and starts_low and len(distinct) > distinct[-1] / 2:
        return True  # the tail of a count would have wide gaps
    n_in_top_tenth = np.sum(x >= distinct[-1] - np.ptp(distinct) / 10)
    is_level = n_in_top_tenth >= max(len(x) / 100, 8) and np.mean(x == 0) < 0.5
    return bool(is_level and (is_many or starts_low))


def _column_fields(fields: Any, n_columns: int) -> tuple[Array, list[str] | None]:
    """Each column's field number, and the fields' names if they were given by name."""
    if fields is None:
        if n_columns > MAX_IMPLICIT_FIELDS:
            raise ValueError(
                f"X has {n_columns:,} columns and no fields, and each column becomes a field "
                f"only up to {MAX_IMPLICIT_FIELDS}. Give each column's, as {option('fields')}."
            )
        return np.arange(n_columns, dtype=np.int32), None
    given = np.asarray(fields)
    if len(given) != n_columns:
        raise ValueError(
            f"{setting('fields')} has {len(given)} items, but X has {n_columns} columns."
        )
    if given.dtype.kind in "UO":
        names = list(dict.fromkeys(map(str, given)))
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[str(name)] for name in given], np.int32), names
    return checked_indices(given, "field", None)[0], None


def _unit_length(rows: Rows) -> Rows:
    lengths = np.diff(rows.indptr)
    starts, lengths = rows.indptr[:-1][lengths > 0], lengths[lengths > 0]
    if not len(starts):
        return rows
    x = rows.values.astype(np.float64)
    x /= np.repeat(np.maximum.reduceat(np.abs(x), starts), lengths)  # so that x² can't overflow
    x /= np.repeat(np.sqrt(np.add.reduceat(x * x, starts)), lengths)
    return rows._replace(values=x)


def _in_precision(rows: Rows, dtype: str) -> Rows:
    if dtype == "float32" and np.abs(rows.values).max(initial=0) > np.finfo(np.float32).max:
        raise ValueError(
            f"X has values too large for float32. Scale them, or use {setting('dtype', 'float64')}."
        )
    rows = rows._replace(values=rows.values.astype(dtype))
    vanished = np.count_nonzero(rows.values) < len(rows.values)
    return rows._keep(rows.values != 0) if vanished else rows
