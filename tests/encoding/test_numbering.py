"""Whether libffm indices restart in each field."""

import numpy as np
import pytest

from handfm import Rows
from handfm.encoding.numbering import indices_restart

N = 3000
rng = np.random.default_rng(0)
SHOP, AISLE, YEAR, HOME, AWAY = rng.integers(0, [[12], [9], [3], [20], [20]], (5, N))
HASHES = rng.integers(0, 5000, (3, 1000))


def rows_of(*fields):
    indices = np.column_stack([np.broadcast_to(field, N) for field in fields])
    n = len(fields)
    return Rows(np.arange(N + 1) * n, indices.ravel(), np.ones(N * n), list(range(n)) * N)


@pytest.mark.parametrize(
    "fields",
    [
        (0, SHOP, AISLE),
        (0, SHOP + 1, AISLE + 1),
        (SHOP, AISLE, 2021),
        (SHOP, AISLE, 2020 + YEAR),
        (SHOP + 1, AISLE + 1, 7, 0),
    ],
)
def test_a_field_of_one_number_or_of_raw_values_does_not_hide_a_restart(fields):
    assert indices_restart(rows_of(*fields))


@pytest.mark.parametrize(
    "fields",
    [
        (0, SHOP + 1, AISLE + 13),
        (0, HOME + 1, AWAY + 1),
        (HOME, AWAY, 2021),
        (HOME, AWAY % 10, SHOP + 20),
        (YEAR, HOME + 3, AWAY % 10 + 3),
        (0, *(hashes[rng.integers(1000, size=N)] for hashes in HASHES), HASHES[0, YEAR] + 1),
    ],
    ids=["disjoint", "teams", "teams and a year", "a subset, first", "a subset, last", "hashed"],
)
def test_indices_that_are_shared_on_purpose_or_hashed_stay(fields):
    assert not indices_restart(rows_of(*fields))
