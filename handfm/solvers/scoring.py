"""Scoring rows on either backend, and cutting work into pieces."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np

from handfm import reference
from handfm.data.layout import padded
from handfm.data.limits import require_memory, usable_cores
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.solvers.weights import Weights

# Work is counted in numbers touched. Ctrl-C waits for a kernel, so one call gets little.
SLICE_WORK = 10**8
BATCH_WORK = 2 * 10**6  # the reference holds a whole batch's numbers in memory at once
FEW_ROWS = 8


def scores(weights: Weights, rows: Rows, backend: str, n_jobs: int = 1) -> Array:
    """Return the score of each row, in float64."""
    result, model = np.empty((len(rows), *weights.model.score_shape)), weights.model
    longest = longest_row(weights, rows)
    if not model.has_kernel:  # a feature that was never trained still has its random initial values
        rows = rows._keep(weights.counts[rows.indices] > 0)
    if backend == "numpy" or (predictor := _predictor(weights)) is None:
        with np.errstate(all="ignore"):  # the caller looks at the result
            for chosen, batch in _batches(weights, rows):
                result[chosen] = model.reference.forward(weights.params, batch)[0]
            return weights.offset + weights.gain * result
    if len(rows) <= FEW_ROWS:
        predictor(rows, 0, result, longest)
        return result

    def score(part: slice) -> None:
        predictor(rows, part.start, result[part], longest)

    parts = slices(model.work(weights.params, np.diff(rows.indptr)), SLICE_WORK)
    if (threads := min(n_threads(n_jobs), len(parts))) <= 1:
        list(map(score, parts))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(score, parts))
    return result


def require_finite(scores: Array, row_numbers: Any = None) -> Array:
    finite = np.isfinite(scores) if scores.ndim == 1 else np.isfinite(scores).all(axis=1)
    if np.count_nonzero(finite) < len(scores):
        row = finite.argmin() if row_numbers is None else row_numbers[finite.argmin()]
        raise ValueError(
            f"The score of row {row} overflows. Its values are far larger than those in training: "
            "scale them in the same way."
        )
    return scores


def batch_of(weights: Weights, rows: Rows) -> reference.Batch:
    """Pad the rows for the reference."""
    batch = reference.pad(rows)
    return batch._replace(paired=batch.paired & weights.paired[batch.j])


def slices(work: Array, budget: float) -> list[slice]:
    """Cut a run of rows into slices of about `budget` work, and at least one row."""
    done = np.cumsum(work)
    ends = np.searchsorted(done, np.arange(budget, done[-1] if len(done) else 0, budget))
    edges = np.unique([0, *ends, len(work)]).tolist()
    return [slice(start, stop) for start, stop in zip(edges, edges[1:], strict=False)]


def longest_row(weights: Weights, rows: Rows) -> int:
    """Check that a kernel can take these rows, and return the length of the longest."""
    model, counts = weights.model, weights.counts
    # The kernels check no index, so the rows must be this model's.
    has_more_fields = model.field_aware and rows.n_fields > weights.n_fields
    if rows.n_features > len(counts) or has_more_fields or rows.values.dtype != counts.dtype:
        raise ValueError("Another thread is fitting this model. Wait for it, or use a copy.")
    longest = len(rows.indices) if len(rows) <= 1 else int(np.diff(rows.indptr).max())
    if longest > 64:
        model.require_short_rows(longest)
        per_entry = max((weights.params[name][0].size for name in model.per_feature), default=1)
        require_memory(
            2 * longest * padded(per_entry) * counts.itemsize,
            f"A row of {longest:,} entries",
            f"Shorten it, or reduce {setting('n_factors')}.",
        )
    return longest


def kernels(name: str = "driver") -> Any:
    """Import a module of `handfm.kernels`, and Numba with it."""
    try:
        return import_module(f"handfm.kernels.{name}")
    except ImportError as error:
        raise ImportError(
            f"{setting('backend', 'numba')} needs Numba ({error}). Fix that, or use "
            f"{setting('backend', 'numpy')}."
        ) from error


def n_threads(n_jobs: int | None) -> int:
    return usable_cores() if n_jobs == -1 else n_jobs or 1


def _batches(weights: Weights, rows: Rows) -> Iterator[tuple[Array, reference.Batch]]:
    """Small batches of equally long rows, each with its row numbers."""
    lengths = np.diff(rows.indptr)
    for length in np.unique(lengths):
        numbers = np.flatnonzero(lengths == length)
        size = max(int(BATCH_WORK // weights.model.memory(weights.params, length)), 1)
        for start in range(0, len(numbers), size):
            chosen = numbers[start : start + size]
            yield chosen, batch_of(weights, rows[chosen])


def _predictor(weights: Weights) -> Any:
    """Return the compiled predictor, or None without Numba, as a model must predict anywhere."""
    if "predictor" not in weights.cache and weights.model.has_kernel:
        try:
            driver = kernels(weights.model.driver)
            predictor = driver.Predictor(weights.model.name, weights.params, weights.paired)
        except ImportError:
            predictor = None
        weights.cache["predictor"] = predictor
    return weights.cache.get("predictor")
