"""`Encoder`: from a table to `Rows`, one field a column."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from handfm.data.configurable import Configurable, not_fitted, one_of, require_valid
from handfm.data.rows import Array, Rows
from handfm.encoding import fitting, frames, guards
from handfm.encoding.assembly import FeatureNames, from_cells, from_entries
from handfm.encoding.categories import Categorical
from handfm.encoding.cells import Cells, as_list, cells_of, has_digest
from handfm.encoding.column import Column
from handfm.encoding.kinds import Choice
from handfm.encoding.values import printable

FEW_ROWS = 16  # up to here, plain Python is quicker than setting up arrays
FITTED_ATTRIBUTES = {"kinds_", "n_features_", "n_features_in_", "feature_names_in_", "_reasons"}
FITTED_ATTRIBUTES |= {"_min_count", "_checksum", "_columns", "_shares_columns", "_names"}
FITTED_ATTRIBUTES |= {"_field_names", "_fields"}


class Encoder(Configurable):
    """Turns a table into `Rows`, with a field for each column, or three for a timestamp.

    A table is a pandas or Polars DataFrame, an Arrow table, a dict of columns or a list of
    dicts. A dict of scalars is one row. Columns are matched by name. A missing cell is a feature
    of its own, and a column's rare and unseen categories share its `<other>` feature.

    Parameters
    ----------
    kinds : dict, optional
        A column's name, and one of "categorical", "smooth", "scaled", "binned", "tags", "vector",
        "timestamp", "hashed" or "drop". The rest are inferred, and `summary()` shows how.
    min_count : int or "auto"
        A category seen fewer times is `<other>`. "auto" is 1, or 2 in a column of unique
        values, such as email addresses, and for the words of a text.
    n_bins : int or "auto"
        About how many intervals between quantiles a smooth or a binned column has. "auto" grows
        with the rows, to 32.
    hash_size : int
        How many features the categories of a hashed column share.
    separator : str
        What separates tags that are given as text.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    n_features_ : int
        How many features the rows have.
    feature_names_in_ : array of str
        The columns of the fitted table, dropped ones included.
    """

    kinds_: dict[str, str]
    n_features_: int
    feature_names_in_: Array
    n_features_in_: int
    _columns: list[Column]  # one for each field
    _reasons: dict[str, str]
    _min_count: int | None  # None is "auto"
    _checksum: int | None
    _shares_columns: bool  # with a copy, so they must be copied before they change

    def __init__(
        self,
        kinds: Mapping[Any, str] | None = None,
        *,
        min_count: int | str = "auto",
        n_bins: int | str = "auto",
        hash_size: int = 2**16,
        separator: str = "|",
    ) -> None:
        self.kinds = kinds
        self.min_count = min_count
        self.n_bins = n_bins
        self.hash_size = hash_size
        self.separator = separator

    def fit(self, table: Any, y: Any = None) -> Encoder:
        """Choose each column's kind, and learn its categories, knots or scale. y is ignored."""
        fitting.fit(self, table)
        return self

    def fit_transform(self, table: Any, y: Any = None) -> Rows:
        """Do `fit` and then `transform`, but read the table only once."""
        return self._as_output(self._encode(fitting.fit(self, table)), table)

    def partial_fit(self, table: Any, y: Any = None) -> Encoder:
        """Add this table's new categories after the existing features, which keep their numbers.

        Kinds, knots and scales stay as first fitted. Counts of rare categories add up from
        call to call, except that the same table twice in a row counts once.
        """
        self._extended(table)
        return self

    def transform(self, table: Any) -> Rows:
        """Return the table as `Rows`. Columns that were not fitted are ignored."""
        self._require_fitted()
        given = self._select(table)
        if _n_rows(given) <= FEW_ROWS:
            listed = [as_list(given[column.name]) for column in self._columns]
            rows = self._rows(*from_cells(self._columns, listed))
        else:
            rows = self._encode(cells_of(given))
        guards.warn_of_changes(self._columns, given, rows)
        return self._as_output(rows, table)

    def set_output(self, *, transform: str | None = None) -> Encoder:
        """Make `transform` return a dense "pandas" or "polars" DataFrame. "default" is `Rows`."""
        if transform is not None:
            given = {"transform": transform}
            require_valid(given, {"transform": one_of("default", "pandas", "polars")})
            self._sklearn_output_config = given  # the name that scikit-learn's clone copies
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return each feature's name, such as `carrier=UA`."""
        self._require_fitted()
        return np.array(list(self._names), object)

    def summary(self) -> str:
        """Return a text table of each column's kind, its number of features, and the reason."""
        self._require_fitted()
        width = max(len(printable(name)) for name in ["column", *self.kinds_])
        lines = [f"{'column':<{width}}  {'kind':<11}  {'features':>9}  why"]
        for name, kind in self.kinds_.items():
            own = [self._columns[field] for field in self._fields.get(name, ())]
            size = sum(column.width() + len(getattr(column, "features", ())) for column in own)
            why = printable(self._reasons[name])
            if n_rare := sum(len(getattr(column, "rare", ())) for column in own):
                why += f"; {n_rare:,} rare values left out"
            lines.append(f"{printable(name):<{width}}  {kind:<11}  {size:>9,}  {why}")
        return "\n".join(lines)

    def __copy__(self) -> Encoder:
        """Copy on write: the columns are shared until one of the two encoders learns more."""
        twin = object.__new__(type(self))
        self._shares_columns = True
        vars(twin).update(vars(self), _sklearn_output_config={})  # a model's copy must give Rows
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kinds_")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(categorical=True, string=True, dict=True, allow_nan=True),
        )

    def _extended(self, table: Any) -> tuple[Rows, Callable[[], None]]:
        """Do `partial_fit`, and return the table's rows and a function that undoes the fitting.

        The cost does not depend on the size of the vocabulary.
        """
        if not self.__sklearn_is_fitted__():
            unfitted, cells = vars(self).copy(), fitting.fit(self, table, more_to_come=True)
            return self._encode(cells), lambda: setattr(self, "__dict__", unfitted)
        cells = cells_of(given := self._select(table))
        # Read everything first, so that a bad cell leaves no column half counted.
        readings = [column.read(cells[column.name]) for column in self._columns]
        n_features, checksum, before = self.n_features_, self._checksum, {}
        if not has_digest(cells.values(), checksum):
            for field, column in enumerate(self._own_columns()):
                if isinstance(column, Categorical):
                    n_counted = column.n_counted
                    column.count(readings[field])
                    self.n_features_, earlier = column.grow(self.n_features_, self._min_count)
                    before[field] = n_counted, earlier
            self._names = FeatureNames(self._columns, self.n_features_)
            self._checksum = fitting.checksum(self._columns, cells)

        def undo() -> None:
            for field, counts in before.items():
                self._own_columns()[field].shrink(n_features, *counts)
            self.n_features_, self._checksum = n_features, checksum
            self._names = FeatureNames(self._columns, n_features)

        try:
            guards.warn_of_changes(self._columns, given, rows := self._encode(cells))
        except BaseException:  # such as Ctrl-C, or a warning that the caller made an error
            undo()
            raise
        return rows, undo

    def _own_columns(self) -> list[Any]:
        """Return the columns, after copying them if they are shared."""
        if self._shares_columns:
            self._columns, self._shares_columns = list(map(copy.copy, self._columns)), False
        return self._columns

    def _set_columns(
        self,
        choices: dict[str, Choice],
        columns: list[Column],
        n_features: int,
        min_count: int | None,
        checksum: int | None = None,
    ) -> None:
        """Take a choice for each of the table's columns, and a fitted `Column` for each field."""
        self._columns, self._min_count, self._checksum = columns, min_count, checksum
        self._shares_columns = False
        self._reasons = {name: choice.reason for name, choice in choices.items()}
        self._names = FeatureNames(columns, n_features)
        self._field_names = tuple(column.field_name for column in columns)
        self._fields: dict[str, list[int]] = {}  # of each column. A timestamp has three
        for field, column in enumerate(columns):
            self._fields.setdefault(column.name, []).append(field)
        self.n_features_, self.n_features_in_ = n_features, len(choices)
        self.feature_names_in_ = np.array(list(choices), object)
        self.kinds_ = {name: choice.kind for name, choice in choices.items()}

    def _select(self, table: Any) -> dict[str, Any]:
        return frames.select(table, self._fields, self.kinds_)

    def _encode(self, cells: dict[str, Cells]) -> Rows:
        entries = [column.encode(cells[column.name]) for column in self._columns]
        return self._rows(*from_entries(entries, _n_rows(cells)))

    def _as_output(self, rows: Rows, table: Any) -> Any:
        library = vars(self).get("_sklearn_output_config", {}).get("transform", "default")
        if library == "default":
            return rows
        frame = importlib.import_module(library).DataFrame
        if library == "polars":
            return frame(np.asarray(rows), list(self._names), orient="row")
        index = table.index if frames.is_a(table, "pandas", "DataFrame") else None
        return frame(np.asarray(rows), index, list(self._names))

    def _rows(self, indptr: Array, features: Array, values: Array, fields: Array) -> Rows:
        sizes = self.n_features_, len(self._columns)
        names = self._names, self._field_names
        return Rows._trusted(indptr, features, values, fields, *sizes, *names)

    def _features_of(self, *names: str) -> list[int]:
        """Return the numbers of the features of these columns, or of fields such as `when.hour`."""
        fields = self._fields
        if not all(name in fields for name in names):
            fields = {name: [field] for field, name in enumerate(self._field_names)}
            fields |= {name: self._fields.get(name, []) for name in self.kinds_}
            names = tuple(frames.match_all(names, fields))
        chosen = (field for name in names for field in fields[name])
        return [feature for field in chosen for feature, _ in self._columns[field].names()]

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise not_fitted(type(self).__name__)


def fit_chunks(encoder: Encoder, chunks: Iterable[Any]) -> Encoder:
    """Fit on a stream of tables, in one pass. A `CellError` counts rows from its start.

    Kinds come from the first rows. Categories, knots and scales come from all of them.
    """
    stream = iter(chunks)
    fitting.fit(encoder, fitting.head(stream), stream)
    return encoder


def _n_rows(columns: Mapping[str, Any]) -> int:
    return len(next(iter(columns.values())))
