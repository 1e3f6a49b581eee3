"""Which kind a column is given when nobody says."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from encoding.helpers import warnings_of

from handfm.encoding.encoder import Encoder
from handfm.encoding.frames import CellError

pytestmark = pytest.mark.filterwarnings("error")
SHARED = Path(__file__).parents[3] / "shared" / "data"
rng = np.random.default_rng(0)
CODES = rng.integers(1, 300, 3000)
PRICES = rng.lognormal(4, 1, 3000).round(2)
AS_NUMBERS_AND_TEXT = pytest.mark.parametrize(
    "form", [np.asarray, lambda cells: [str(cell) for cell in cells]], ids=["numbers", "text"]
)


@AS_NUMBERS_AND_TEXT
@pytest.mark.parametrize(
    "name, cells, kind",
    [(n, CODES, "categorical") for n in ("user", "item", "user_id", "movieId", "ZIP", "userid")]
    + [(n, CODES, "smooth") for n in ("price", "age", "items_per_user", "AccountBalance")]
    + [
        ("x", PRICES, "smooth"),
        ("x", PRICES[:8], "smooth"),
        ("x", CODES - 100, "smooth"),
        ("x", CODES % 24, "categorical"),
        ("x", CODES % 10 / 2, "smooth"),
        ("x", CODES % 2 / 2, "categorical"),
        ("x", np.random.default_rng(0).poisson(3, 3000), "smooth"),
        ("x", np.repeat(np.arange(8), [900, 20, 500, 60, 700, 10, 300, 40]), "categorical"),
        ("user_id", np.where(CODES < 9, np.nan, CODES), "categorical"),
    ],
)
def test_clear_columns_need_no_warning(name, cells, kind, form):
    assert Encoder().fit({name: form(cells)}).kinds_ == {name: kind}


@AS_NUMBERS_AND_TEXT
@pytest.mark.parametrize(
    "cells, kind",
    [
        (CODES, "categorical"),
        (rng.integers(10_000, 99_999, 300)[CODES], "categorical"),
        (CODES + 2**60, "categorical"),
        (CODES * 100 + 99, "smooth"),
        (rng.integers(10**6, size=3000), "smooth"),
        (rng.normal(170, 10, 3000).astype(int), "smooth"),
        (np.random.default_rng(0).normal(60, 30, 3000).clip(0, 100).astype(int), "smooth"),
        (
            np.random.default_rng(0).normal(80, 15, 6000).astype(int)
            // np.tile([1, 1, 4], 2000)
            * np.tile([1, 1, 4], 2000),
            "smooth",
        ),
    ],
)
def test_doubtful_integers_are_never_read_silently(cells, kind, form):
    with pytest.warns(UserWarning, match=r"'x' could hold ids or amounts.*kinds="):
        assert Encoder().fit({"x": form(cells)}).kinds_ == {"x": kind}
    assert Encoder({"x": "scaled"}).fit({"x": form(cells)}).kinds_ == {"x": "scaled"}


@pytest.mark.parametrize("name, cells", [("sale_item", CODES), ("diagnosis_code", CODES / 10)])
def test_conflicting_signs_get_a_warning(name, cells):
    with pytest.warns(UserWarning, match=name):
        assert Encoder().fit({name: cells}).kinds_ == {name: "categorical"}


@pytest.mark.parametrize("word", ["oops", "n/k", "??"])
@pytest.mark.parametrize("cells", [PRICES, PRICES[:6], CODES - 100, CODES % 24])
def test_a_stray_word_is_reported(cells, word):
    clean = [str(cell) for cell in cells]
    dirty = {"x": [*clean[:3], word, *clean[4:]]}
    fitted = Encoder().fit({"x": clean})
    for method in (Encoder().fit, fitted.transform, fitted.partial_fit):
        with pytest.raises(CellError, match="'categorical'") as caught:
            method(dirty)
        assert (caught.value.column, caught.value.row) == ("x", 3)
        assert repr(word) in caught.value.problem
    assert len(Encoder({"x": "categorical"}).fit_transform(dirty)) == len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        [f"{'$€'[row % 2]}{price}" for row, price in enumerate(PRICES)],
        [f"{price * 10:,.2f}" for price in PRICES],
        ["unknown" if price < 50 else price for price in PRICES],
    ],
)
def test_prices_never_become_categories(cells):
    with pytest.raises(CellError, match="not a plain number"):
        Encoder().fit({"x": cells})


@pytest.mark.parametrize(
    "name, cells",
    [
        ("age", ["21", "26", "31", "50plus", "36", "below21"] * 20),
        ("rooms", ["1", "2", "3"] * 100 + ["4+"]),
        ("ticket", [f"PC {code}" if code % 4 == 0 else str(code) for code in CODES]),
        ("hex", [f"{code:08x}" for code in rng.integers(2**32, size=3000)] + ["68e12345"]),
        ("user_id", [*CODES, "guest"]),
        ("make", ["Ford", "Infinity", "Nan"]),
        ("x", [f"{code:06}" for code in rng.integers(10**6, size=300)]),
    ],
)
def test_mixed_categories_are_left_alone(name, cells):
    assert Encoder(min_count=1).fit({name: cells}).kinds_ == {name: "categorical"}


@pytest.mark.parametrize("file, separator", [("coupon.csv.gz", ","), ("bank-full.csv.gz", ";")])
def test_real_files_read_alike_as_text_and_through_pandas(file, separator):
    if not (SHARED / file).exists():
        pytest.skip("the shared data is absent")
    with gzip.open(SHARED / file, "rt", newline="") as text:
        header, *records = csv.reader(text, delimiter=separator)
    from_text = Encoder().fit_transform(dict(zip(header, zip(*records, strict=True), strict=True)))
    from_pandas = Encoder().fit_transform(pd.read_csv(SHARED / file, sep=separator))
    assert from_text.feature_names == from_pandas.feature_names
    np.testing.assert_array_equal(from_text.indices, from_pandas.indices)


ROWS = np.arange(3000)
COUNTERS = {
    "from 0": ROWS,
    "from 1": ROWS + 1,
    "floats": ROWS * 1.0,
    "the last part": ROWS[2400:],
    "filtered": ROWS[rng.random(3000) < 0.2],
    "split and shuffled": rng.permutation(3000)[:2000],
}


@AS_NUMBERS_AND_TEXT
@pytest.mark.parametrize("name", ["", "Unnamed: 0", "id", "row", "Row ID", "index", "n", "S.No"])
@pytest.mark.parametrize("counter", COUNTERS)
def test_row_numbers_are_dropped_and_may_be_absent_later(name, counter, form):
    cells = COUNTERS[counter]
    fitted = Encoder().fit({name: form(cells), "x": ["a"] * len(cells)})
    assert fitted.kinds_[name] == "drop" and "only numbers the rows" in fitted.summary()
    assert len(fitted.transform({"x": "a"}).indices) == 1


@pytest.mark.parametrize("cells", [ROWS[::50], np.tile(ROWS[:1000], 3), ROWS[:5]])
def test_the_unnamed_index_of_pandas_is_dropped_however_it_was_thinned_or_joined(cells):
    assert (
        Encoder().fit({"Unnamed: 0": cells, "x": ["a"] * len(cells)}).kinds_["Unnamed: 0"] == "drop"
    )


@pytest.mark.parametrize(
    "name, cells",
    [
        ("price", rng.permutation(3000)),
        ("year", ROWS[1900:2025]),
        ("day", ROWS),
        ("x", 1_700_000_000 + np.cumsum(rng.integers(1, 5, 3000))),
        ("x", np.cumsum(rng.integers(1, 100, 3000))),
        ("x", rng.choice(10**5, 3000, replace=False)),
        ("x", ROWS * 5),
        ("x", ROWS - 1500),
        ("x", ROWS + 0.5),
    ],
)
def test_amounts_and_times_that_happen_to_be_distinct_stay(name, cells):
    fitted = Encoder()
    assert all("ids or amounts" in said for said in warnings_of(fitted.fit, {name: cells}))
    assert fitted.kinds_ == {name: "smooth"}


@AS_NUMBERS_AND_TEXT
@pytest.mark.parametrize("name", ["Zeile", "yr", "dose", "x"])
def test_under_any_other_name_only_a_count_in_file_order_is_dropped(name, form):
    for cells in (ROWS[:120], ROWS[1:121]):
        assert Encoder().fit({name: form(cells), "g": ["a"] * 120}).kinds_[name] == "drop"
    shuffled = np.random.default_rng(0).permutation(120)
    for cells in (ROWS[1900:2020], 1900 + shuffled, shuffled):
        with pytest.warns(UserWarning, match="'drop' for row numbers"):
            assert Encoder().fit({name: form(cells)}).kinds_ == {name: "smooth"}


def test_a_table_of_row_numbers_alone_is_refused_with_the_cause():
    with pytest.raises(ValueError, match="'row': it only numbers the rows.*another kind"):
        Encoder().fit({"row": ROWS})
    assert Encoder({"row": "smooth"}).fit({"row": ROWS}).kinds_ == {"row": "smooth"}


def test_many_versions_stay_apart_and_prices_that_were_typed_stay_amounts():
    versions = [f"{major}.{minor}" for major in range(1, 6) for minor in range(1, 25)] * 3
    rows = Encoder().fit_transform({"x": versions})
    assert [rows.feature_names[j] for j in rows.indices] == [f"x={v}" for v in versions]
    typed = [f"{price:.2f}" if row % 2 else str(price) for row, price in enumerate(PRICES)]
    assert Encoder().fit({"x": typed}).kinds_ == {"x": "smooth"}
