"""libffm text whose indices restart in each field, as in `1 0:7:1 1:7:1`.

Parameters belong to features. So user 7 and item 7 would share theirs, unless each pair of a
field and an index gets a feature number of its own.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from handfm.data.rows import MAX_INDEX, Array, Rows, canonical

_NAME = re.compile(r"field ([0-9]{1,10}), index ([0-9]{1,10})")


class Numbering(Sequence[str]):
    """The field and the index of each feature. It serves as the features' names.

    A model keeps the names of its features, and so can read a later file alike.
    """

    def __init__(self, keys: Any = ()) -> None:
        self.keys = np.asarray(keys, np.int64)  # (features,) field * 2^31 + index
        self._order = np.argsort(self.keys, kind="stable")

    @classmethod
    def of(cls, names: Sequence[str] | None) -> Numbering | None:
        """The numbering behind some features' names, if there is one."""
        if isinstance(names, cls):
            return names
        if not names or isinstance(names, range) or not all(map(_NAME.fullmatch, names)):
            return None
        pairs = np.array(_NAME.findall("\n".join(names)), np.int64)
        return cls(pairs[:, 0] << 31 | pairs[:, 1])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, feature: Any) -> Any:
        if isinstance(feature, slice):
            return Numbering(self.keys[feature])
        return "field {}, index {}".format(*divmod(int(self.keys[feature]), 2**31))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)  # so that a pickle holds plain names, and no private class

    def renumbered(self, rows: Rows) -> Rows:
        """The rows in this numbering, which grows at its end, in the order of what is new.

        The result's `feature_names` are the grown numbering. This one does not change.
        """
        if rows.fields is None:
            raise ValueError("The features are numbered by field, so the rows must have fields.")
        own = Numbering.of(rows.feature_names)
        keys = _keys(rows.fields, rows.indices) if own is None else own.keys[rows.indices]
        distinct, first, which = np.unique(keys, return_index=True, return_inverse=True)
        features = np.full(len(distinct), -1)
        if len(self):
            places = np.searchsorted(self.keys, distinct, sorter=self._order)
            near = self._order[np.minimum(places, len(self) - 1)]
            features = np.where(self.keys[near] == distinct, near, -1)
        new = np.flatnonzero(features < 0)
        new = new[np.argsort(first[new])]
        features[new] = len(self) + np.arange(len(new))
        grown = Numbering(np.concatenate((self.keys, distinct[new]))) if len(new) else self
        if len(grown) > MAX_INDEX:
            raise ValueError(f"The features are past the limit of {MAX_INDEX:,}. Hash them.")
        arrays = canonical(rows.indptr, features[which], rows.values, rows.fields)
        return Rows._trusted(*arrays, len(grown), rows.n_fields, grown)


def indices_restart(rows: Rows) -> bool:
    """Whether each field numbers its own indices from the beginning.

    Then nearly every field shares an index with another. If two fields hold the same items on
    purpose, some other field has indices of its own. Hashed indices collide too, but they are
    scattered, so the field with the fewest of them fills little of the range below its highest.

    A field of one number, or of raw values such as years, may stand apart even so. The others then
    show it by starting together and ending apart, with no field that continues their count.
    """
    if rows.fields is None or not len(rows.indices):
        return False
    fields, indices = np.divmod(np.unique(_keys(rows.fields, rows.indices)), 2**31)
    _, which, n_fields_with = np.unique(indices, return_inverse=True, return_counts=True)
    _, first, sizes = np.unique(fields, return_index=True, return_counts=True)
    low, high = indices[first], indices[first + sizes - 1]  # (fields,)
    shares_an_index = np.logical_or.reduceat(n_fields_with[which] > 1, first)
    is_dense = sizes > high / 4
    if shares_an_index.mean() >= 0.9 and is_dense[sizes.argmin()]:
        return True
    starts = (sizes > 1) & (low <= 1 + high / 100)
    if not (is_dense[starts].any() and shares_an_index[starts].all()):
        return False
    end = high[starts].max()
    is_continued = np.any((end < low) & (low <= 1.1 * end + 1))
    return bool(high[starts].min() < 0.95 * end and not is_continued)


def marked(rows: Rows) -> Rows:
    """Mark rows whose indices restart, and are still as written, so that a new model numbers them.

    Their features are named by a plain `range`, which survives slicing and pickling.
    """
    return rows._replace(feature_names=range(rows.n_features))


def is_marked(X: Any) -> bool:
    return isinstance(X, Rows) and X.fields is not None and isinstance(X.feature_names, range)


def _keys(fields: Array, indices: Array) -> Array:
    return fields.astype(np.int64) << 31 | indices
