"""`Examples`: rows with their targets and sample weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from handfm.data.rows import Array, Rows


class Examples(NamedTuple):
    """Labelled rows."""

    rows: Rows
    y: Array  # (rows,) the real target, ±1 for two classes, or else the class's number
    weight: Array  # (rows,)

    def take(self, chosen: Array | slice) -> Examples:
        return Examples(self.rows[chosen], self.y[chosen], self.weight[chosen])

    def weighted(self, class_weights: Array) -> Examples:
        """Apply the weight of each class, and drop the rows whose weight is then 0."""
        classes = np.clip(self.y, 0, len(class_weights) - 1).astype(np.intp)
        result = self._replace(weight=self.weight * class_weights[classes])
        return result if result.weight.all() else result.take(result.weight > 0)


def concatenate(parts: Sequence[Examples]) -> Examples:
    """Join the rows of all the parts, in order."""
    all_rows = [part.rows for part in parts]
    lengths = np.concatenate([[0], *(np.diff(rows.indptr) for rows in all_rows)])
    entries = {
        name: np.concatenate([getattr(rows, name) for rows in all_rows])
        for name in ("indices", "values", "fields")
        if all(getattr(rows, name) is not None for rows in all_rows)
    }
    widths = {n: max(getattr(rows, n) for rows in all_rows) for n in ("n_features", "n_fields")}
    return Examples(
        all_rows[0]._replace(indptr=np.cumsum(lengths), **{"fields": None} | entries, **widths),
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.weight for part in parts]),
    )
