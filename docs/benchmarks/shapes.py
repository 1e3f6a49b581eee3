"""The benchmark's data: shapes of sparse rows, with labels from a ground-truth FM."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

from handfm import Encoder, Rows, datasets

FIELD_COUNTS = 3, 4, 6, 8, 12, 20, 30  # so that no kernel is tuned to one shape


def click_log(rng: np.random.Generator, n: int, F: int = 39, largest: int = 53_500) -> Rows:
    """F one-hot fields, of 10 to `largest` levels. The defaults give 266,000 features."""
    sizes = np.geomspace(10, largest, F).astype(int)
    return _rows(rng, n, sizes, np.tile(np.arange(F), (n, 1)))


def ten_fields(rng: np.random.Generator, n: int) -> Rows:
    """10 one-hot fields, 5,000 features."""
    return _rows(rng, n, np.full(10, 500), np.tile(np.arange(10), (n, 1)))


def two_ids(rng: np.random.Generator, n: int) -> Rows:
    """100,000 users and 20,000 items."""
    return _rows(rng, n, np.array([100_000, 20_000]), np.tile(np.arange(2), (n, 1)))


def multi_valued(rng: np.random.Generator, n: int) -> Rows:
    """8 fields of 5,000 features, with up to 5 real-valued entries in each."""
    return _rows(rng, n, np.full(8, 5_000), np.tile(np.repeat(np.arange(8), 5), (n, 1)), real=True)


def few_of_many(rng: np.random.Generator, n: int) -> Rows:
    """8 entries among 100 fields of 500 features."""
    return _rows(rng, n, np.full(100, 500), rng.integers(100, size=(n, 8)))


SHAPES: dict[str, Callable[[np.random.Generator, int], Rows]] = {
    shape.__name__: shape for shape in (click_log, ten_fields, two_ids, multi_valued, few_of_many)
} | {f"{F}_fields": partial(click_log, F=F, largest=20_000) for F in FIELD_COUNTS}


def make(shape: str, n_rows: int) -> tuple[Rows, np.ndarray]:
    """Rows of one shape and their 0/1 labels, the same on every call."""
    rng = np.random.default_rng(0)
    if shape == "flights":  # the one that is real
        table, late = datasets.load_flights()
        chosen = rng.permutation(len(late))[:n_rows]
        return Encoder().fit_transform(table)[chosen], late[chosen].astype(np.float64)
    rows = SHAPES[shape](rng, n_rows)
    X, w, V = rows.tocsr(), rng.normal(size=rows.n_features), rng.normal(size=(rows.n_features, 4))
    pairs = np.sum((X @ V) ** 2 - X.power(2) @ V**2, axis=1)
    score = sum((term - term.mean()) / term.std() for term in (X @ w, pairs)) - 1
    return rows, (rng.random(n_rows) < expit(score)).astype(np.float64)


def _rows(
    rng: np.random.Generator, n: int, sizes: np.ndarray, fields: np.ndarray, real: bool = False
) -> Rows:
    """One entry for each item of `fields`, its level drawn from Zipf(1.1), in no special order."""
    features, first = np.empty(fields.shape, np.int32), 0
    for field, size in enumerate(sizes):
        odds, here = np.arange(1, size + 1) ** -1.1, fields == field
        features[here] = first + rng.choice(rng.permutation(size), here.sum(), p=odds / odds.sum())
        first += size
    values = rng.integers(5, 100, fields.shape) / 128 if real else np.ones(fields.shape)
    indptr = np.arange(n + 1) * fields.shape[1]
    flat = features.ravel(), values.ravel().astype(np.float32), fields.ravel()
    return Rows(indptr, *flat, n_features=first, n_fields=len(sizes))
