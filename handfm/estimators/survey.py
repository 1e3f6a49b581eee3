"""One pass over the training rows, for the few facts that the defaults depend on."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.estimators.backends import Examples
from handfm.estimators.defaults import BLOCK
from handfm.estimators.limits import require_short_rows
from handfm.estimators.schema import Schema
from handfm.estimators.weights import Scales


@dataclass
class Survey:
    """Sums over the rows so far."""

    counts: Array  # (features,) rows that have each feature
    squares: Array  # (features,) the sum of its x²
    paired: Array  # (features,)
    n_rows: int = 0
    entries: float = 0.0  # those that join pairs
    pairs: float = 0.0
    weight: float = 0.0
    mean: float = 0.0  # of y, weighted
    variance: float = 0.0
    checksum: int = 0

    @classmethod
    def of(cls, chunks: Iterable[Examples], schema: Schema, model: str, settings: Any) -> "Survey":
        n = schema.n_features
        survey = cls(np.zeros(n), np.zeros(n), np.ones(n, bool))
        for rows, y, weight in chunks:
            require_short_rows(model, int(np.diff(rows.indptr).max(initial=0)))
            survey.paired &= schema.paired(settings.linear_only, rows)
            survey._add_rows(rows)
            survey._add_targets(y, weight)
        return survey

    def magnitudes(self) -> Array:
        """(features,) the root mean square of each one's values.

        A feature seen only with small values may yet come with ordinary ones, so none is taken
        to be smaller than both 1 and the median feature.
        """
        sizes = np.sqrt(self.squares / np.maximum(self.counts, 1))
        small = sizes[(sizes < 1) & (self.counts > 0)]
        middle = np.count_nonzero(self.counts) // 2
        floor = np.partition(small, middle)[middle] if len(small) > middle else 1.0
        return np.clip(sizes, max(floor, 1e-12), 1e30)

    def start(self, loss: str, fit_intercept: bool, dtype: str) -> tuple[float, Scales]:
        """The best constant score, and the scales of what is then left to learn."""
        n = self.n_rows
        shape = self.weight / n, self.entries / n, max(self.pairs / n, 1.0)
        if loss == "logistic":
            positive = ((self.mean + 1) / 2 * n + 0.5) / (n + 1)  # never quite 0 or 1
            scales = Scales(1.0, math.sqrt(positive * (1 - positive)), *shape)
            return math.log(positive / (1 - positive)) if fit_intercept else 0.0, scales
        spread = math.hypot(math.sqrt(self.variance), 0.0 if fit_intercept else self.mean)
        spread = spread or abs(self.mean) or 1.0
        limit = 1e15 if dtype == "float32" else 1e100
        if not 1 / limit <= spread <= limit:
            cure = "Scale y, or use dtype='float64'." if dtype == "float32" else "Scale y."
            raise ValueError(
                f"y varies on a scale of {spread:.3g}, and {dtype} allows {1 / limit:g} to "
                f"{limit:g}. {cure}"
            )
        return self.mean if fit_intercept else 0.0, Scales(spread, spread, *shape)

    def _add_rows(self, rows: Rows) -> None:
        n_features = len(self.counts)
        block = max(BLOCK, 4 * n_features)
        for start in range(0, len(rows.indices), block):
            j, x = rows.indices[start : start + block], rows.values[start : start + block]
            counts = np.bincount(j, minlength=n_features)
            self.counts += counts
            if np.any(x != 1):
                squares = np.minimum(np.abs(x, dtype=np.float64), 1e100) ** 2
                self.squares += np.bincount(j, squares, n_features)
            else:
                self.squares += counts
        sample = rows.indices[:: 1 + len(rows.indices) // BLOCK]
        self.checksum = zlib.crc32(sample.tobytes(), self.checksum + len(rows))
        if not self.paired.all():
            rows = rows._keep(self.paired[rows.indices])
        lengths = np.diff(rows.indptr)
        self.n_rows += len(rows)
        self.entries += float(lengths.sum())
        self.pairs += float(np.sum(lengths * (lengths - 1) / 2))

    def _add_targets(self, y: Array, weight: Array) -> None:
        self.weight += float(weight.sum())
        share = float(weight.sum()) / self.weight
        with np.errstate(all="ignore"):  # a target too large to square is refused by `start`
            mean = y[0] + np.average(y - y[0], weights=weight)  # exact for a constant target
            variance, shift = np.average((y - mean) ** 2, weights=weight), mean - self.mean
            self.variance += float(share * (variance - self.variance + (1 - share) * shift * shift))
        self.mean += share * float(shift)
