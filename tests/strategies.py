"""Generated rows and parameters, shared by the tests of the reference and of the kernels."""

import numpy as np
from hypothesis import strategies as st

from handfm import Rows

seeds = st.integers(0, 2**32 - 1)
factor_counts = st.sampled_from([1, 3, 16])
# 1.0 is the common case, and the one that hides a missing square.
values = st.just(1.0) | st.floats(0.05, 2) | st.floats(-2, -0.05)


@st.composite
def rows(draw, max_rows=4, max_entries=5, max_features=6, max_fields=3):
    """Rows that may be empty, hold one entry, share a field, or put a feature in two fields."""
    n_features = draw(st.integers(1, max_features))
    n_fields = draw(st.integers(1, max_fields))
    entry = st.tuples(st.integers(0, n_features - 1), st.integers(0, n_fields - 1), values)
    row = st.lists(entry, max_size=max_entries, unique_by=lambda e: e[:2])
    return make_rows(draw(st.lists(row, min_size=1, max_size=max_rows)), n_features, n_fields)


def make_rows(lists, n_features, n_fields):
    """Rows from a list of (feature, field, value) for each row."""
    j, f, x = np.array([entry for row in lists for entry in row], float).reshape(-1, 3).T
    indptr = np.cumsum([0, *map(len, lists)])
    return Rows(indptr, j.astype(int), x, f.astype(int), n_features=n_features, n_fields=n_fields)


def awkward_rows():
    """Each hard kind of row once, over 5 features and 3 fields."""
    lists = [
        [],
        [(2, 1, -0.7)],
        [(0, 0, 1.0), (3, 2, 0.4)],
        [(0, 0, 0.5), (1, 0, -1.5), (4, 1, 2.0)],  # a shared field
        [(1, 0, 1.2), (1, 2, -0.3), (2, 1, 0.9), (3, 1, 1.0), (4, 2, -1.1)],  # feature 1 twice
    ]
    return make_rows(lists, 5, 3)


def random_params(model_name, rng, n_features, n_fields, k, t=4):
    """Float64 parameters for "fm", "ffm" or "afm", large enough for every term to matter."""
    shapes = {"w0": (), "w": (n_features,), "V": (n_features, k)}
    if model_name == "ffm":
        shapes["V"] = (n_features, n_fields, k)
    if model_name == "afm":
        shapes |= {"W": (k, t), "b": (t,), "h": (t,), "p": (k,)}
    return {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
