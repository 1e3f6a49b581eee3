"""Warnings about columns from which a model would learn little."""

import numpy as np
import pytest
from encoding.helpers import BASKETS, TIMES, VECTORS, N, as_first_released, reloaded, warnings_of
from scipy import sparse

import handfm
from handfm import Encoder
from handfm.encoding import frames

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("n", [300, N])
@pytest.mark.parametrize(
    "cells, cure",
    [
        ([";".join(map(str, basket)) for basket in BASKETS], "separator=';'.*'tags'"),
        ([" ".join(map(str, vector)) for vector in VECTORS], "separator=' '.*'vector'"),
        ([f"{time:%m/%d/%Y %H:%M}" for time in TIMES], "date type"),
        ([f"{1 + i % 9} Jan 2024 {i % 5}:00" for i in range(N)], "date type"),  # though they repeat
        ([v[: 2 + i % 2] for i, v in enumerate(VECTORS)], "one length"),
        ([f"row{i}" for i in range(N)], "'drop'"),
    ],
)
def test_a_column_that_teaches_nothing_is_named_with_its_cure(cells, cure, n):
    with pytest.warns(UserWarning, match=f"The column 'x' .*<other>.*{cure}") as caught:
        fitted = Encoder().fit({"x": cells[:n], "fine": ["a"] * n})
    assert len(caught) == 1
    fitted.transform({"x": cells[::-1], "fine": ["a"] * N})  # and it is not said again


def test_a_column_that_is_mostly_unseen_is_named_but_not_for_one_row():
    days = [time.date() for time in TIMES]
    fitted = Encoder().fit({"day": days, "fine": ["a"] * N})
    table = {"day": [f"{day:%d.%m.%Y}" for day in days], "fine": ["a"] * N}
    for encoder in (fitted, reloaded(fitted), as_first_released(fitted)):
        said = [
            warnings_of(encoder.transform, frames.take(table, np.arange(n) % N))
            for n in (1, 30, 100, 5000)
        ]
        assert said[0] == [] and said[1] == said[2] == said[3]  # so Python shows it once
        (message,) = said[1]
        assert "column 'day'" in message and "never saw" in message and "'2024-02-20'" in message
    assert warnings_of(fitted.transform, frames.take(table, range(5))) == [message]


@pytest.mark.parametrize("n_ids", [50, 1000, 30_000])
@pytest.mark.parametrize("n_rows", [400, 5000])
def test_ordinary_ids_bring_no_warning(n_ids, n_rows):
    rng = np.random.default_rng(1)
    popularity = 1 / np.arange(1, n_ids + 1)
    ids = rng.choice(n_ids, n_rows + 3000, p=popularity / popularity.sum())
    fitted = Encoder().fit({"user": ids[:n_rows]})
    later = ids[n_rows:]
    one_new_user = [-1] * 500
    for batch in (later, *np.split(later, 300), *np.split(later, 30), one_new_user):
        assert warnings_of(fitted.transform, {"user": batch}) == []


def test_many_columns_of_unnamed_ids_get_one_warning():
    rng = np.random.default_rng(0)
    table = {}
    for number, n_ids in enumerate([3000, 2000, 120, 170, 450, 340, 1500, 67, 340]):
        popularity = rng.lognormal(0, 1.5, n_ids)
        table[f"ROLE_{number}"] = 117_000 + rng.choice(
            n_ids, 20_000, p=popularity / popularity.sum()
        )
    fitted = Encoder()
    (message,) = warnings_of(fitted.fit, table)
    assert all(repr(name) in message for name in table)
    assert set(fitted.kinds_.values()) == {"categorical"}


def test_amounts_that_heap_at_round_numbers_stay_binned():
    rng = np.random.default_rng(0)
    x = rng.normal(170, 15, 20_000)
    x = np.where(rng.random(len(x)) < 0.6, x.round(-1), x.round())
    with pytest.warns(UserWarning, match="ids or amounts"):
        assert Encoder().fit({"x": x}).kinds_ == {"x": "binned"}


def test_a_first_piece_that_is_too_small_for_a_price_is_named():
    fitted = Encoder()
    said = [warnings_of(fitted.partial_fit, {"user": i, "price": i + 0.5}) for i in range(100)]
    assert [row for row, messages in enumerate(said) if messages] == [0, 32]
    assert all("column 'price'" in m and "fair sample" in m for m in said[0] + said[32])


def test_terminal_escapes_stay_text():
    evil = "\x1b[2J\x9b\n\u202e"
    table = {evil: [f"{evil}{i}" for i in range(200)], f"n{evil}": np.arange(200) ** 2}
    fitted = Encoder()
    said = warnings_of(fitted.fit, table)
    for wrong in ({"x": 1}, {evil: "a", f"n{evil}": evil}):
        with pytest.raises(ValueError) as caught:
            fitted.transform(wrong)
        said.append(str(caught.value))
    said += fitted.summary().split("\n")[1:]
    assert len(said) == 5 and all(text.isprintable() and r"\x1b[2J" in text for text in said)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_matrix_column_far_from_zero_is_named(form):
    X = np.random.default_rng(0).normal([20, 2000, 0, 170, 7], [12, 10, 1, 30, 0], (200, 5))
    X[0, 4] = 0  # a flag that is nearly always on
    model = handfm.FMRegressor(max_epochs=1)
    (message,) = warnings_of(model.fit, form(X), X[:, 2])
    assert "columns 1, 3 of X" in message and "Centre" in message
    assert warnings_of(model.fit, form(X - X.mean(axis=0)), X[:, 2]) == []
    assert warnings_of(model.fit, dict(zip("abcde", X.T, strict=True)), X[:, 2]) == []
