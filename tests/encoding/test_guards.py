"""Warnings about columns that have two readings, or that have changed since training."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoding.helpers import TIMES, N, as_first_released, reloaded, warnings_of

from handfm import Encoder
from handfm.storage import encoders

pytestmark = pytest.mark.filterwarnings("error")
DAYS = [time.date() for time in TIMES]
ZONED = pd.Series(TIMES).dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize("cells", [TIMES, list("abc") * 400, np.linspace(0, 1, N), [[1, 2]] * N])
@pytest.mark.parametrize("empty", [None, np.nan, ""])
def test_a_column_that_is_wholly_empty_is_named_once(cells, empty):
    fitted = reloaded(Encoder().fit({"x": cells, "seldom": ["a"] + [None] * (N - 1)}))

    def said(later, method=fitted.transform):
        return warnings_of(method, {"x": later, "seldom": [None] * len(later)})

    assert said([empty]) == said([empty] * 99 + [cells[0]]) == []
    (message,) = said([empty] * 5)
    assert "column 'x' is empty in every row" in message
    assert said([empty] * 100) == said([empty] * 100, fitted.partial_fit) == [message]


@pytest.mark.parametrize("n", [1, 500])
@pytest.mark.parametrize("trained", [DAYS, TIMES, [f"{t:%d/%m/%Y %H:%M}" for t in TIMES]])
def test_serial_numbers_where_training_had_dates_are_named(trained, n):
    fitted = reloaded(Encoder().fit({"on": trained}))
    for serials in (np.arange(n) + 45_350, [str(45_350.25 + i) for i in range(n)]):
        (message,) = warnings_of(fitted.transform, {"on": serials})
        assert "column 'on'" in message and "serial numbers" in message
    next_year = [time.replace(2028) for time in TIMES[:n]]
    later = [time.date() for time in next_year] if trained is DAYS else next_year
    assert warnings_of(fitted.transform, {"on": later}) == []


def test_dates_in_another_format_are_named_by_old_encoders_too():
    fitted = Encoder().fit({"on": DAYS})
    for encoder in (fitted, as_first_released(fitted)):
        (message,) = warnings_of(encoder.transform, {"on": [f"{day:%d.%m.%Y}" for day in DAYS]})
        assert "column 'on' has dates in a format" in message and "'2024-02-20'" in message
        assert warnings_of(encoder.transform, {"on": DAYS}) == []


@pytest.mark.parametrize("n", [1, 500])
@pytest.mark.parametrize(
    "zoned",
    [ZONED, pl.Series(ZONED), pa.array(ZONED), [f"{time.isoformat()}Z" for time in TIMES]],
    ids=["pandas", "Polars", "Arrow", "text"],
)
def test_zoned_times_where_training_had_local_ones_are_named_and_the_reverse(zoned, n):
    for trained, later, cause in ((TIMES, zoned, "zoned"), (zoned, TIMES, "local")):
        fitted = reloaded(Encoder().fit({"at": trained}))
        (message,) = warnings_of(fitted.transform, {"at": later[:n]})
        assert f"column 'at' has {cause} times" in message
        assert warnings_of(fitted.transform, {"at": trained[:n]}) == []


def test_a_short_list_of_categories_in_another_spelling_is_named():
    fitted = Encoder().fit({"sex": ["M", "F"] * 50, "shop": ["s1", "s2"] * 50})
    later = {"sex": ["male", "female"] * 5, "shop": ["s3", "s4"] * 5}
    (message,) = warnings_of(fitted.transform, later)
    assert "column 'sex'" in message and "never saw" in message and "'F'" in message
    assert warnings_of(fitted.transform, later | {"sex": ["X"] * 10}) == []


@pytest.mark.parametrize("n_ids", [50, 1000, 30_000])
@pytest.mark.parametrize("n_rows", [400, 5000])
def test_ordinary_ids_bring_no_warning(n_ids, n_rows):
    rng = np.random.default_rng(1)
    popularity = 1 / np.arange(1, n_ids + 1)
    ids = rng.choice(n_ids, n_rows + 3000, p=popularity / popularity.sum())
    fitted = Encoder().fit({"user": ids[:n_rows]})
    later = ids[n_rows:]
    one_new_user, all_new = [-1] * 500, -np.arange(1, 500)
    for batch in (later, *np.split(later, 300), *np.split(later, 30), one_new_user, all_new):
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


def test_amounts_that_heap_at_round_numbers_stay_amounts():
    rng = np.random.default_rng(0)
    x = rng.normal(170, 15, 20_000)
    x = np.where(rng.random(len(x)) < 0.6, x.round(-1), x.round())
    with pytest.warns(UserWarning, match="ids or amounts"):
        assert Encoder().fit({"x": x}).kinds_ == {"x": "smooth"}


@pytest.mark.parametrize("first", [[170, 182, 165], [None], ["09:30"], [[0.5, 1.5]]])
def test_a_first_piece_that_is_too_small_to_decide_is_named(first):
    table = {"x": first, "user": range(len(first)), "price": np.arange(len(first)) + 0.5}
    (message,) = warnings_of(Encoder().partial_fit, table)
    assert "whether 'x' hold ids or amounts" in message and "fair sample" in message


def test_terminal_escapes_stay_text():
    evil = "\x1b[2J\x9b\n\u202e"
    table = {evil: [f"{evil}{i}" for i in range(200)], f"x{evil}": np.arange(200) ** 2}
    fitted = Encoder()
    said = warnings_of(fitted.fit, table)
    for wrong in ({"x": 1}, {evil: "a", f"x{evil}": evil}):
        with pytest.raises(ValueError) as caught:
            fitted.transform(wrong)
        said.append(str(caught.value))
    said += fitted.summary().split("\n")[1:]
    assert len(said) == 5 and all(text.isprintable() and r"\x1b[2J" in text for text in said)


def test_a_warning_that_is_an_error_leaves_the_encoder_as_it_was():
    fitted = Encoder().fit({"on": DAYS})
    before = encoders.write(fitted)
    with pytest.raises(UserWarning, match="serial numbers"):
        fitted.partial_fit({"on": [45_350]})
    assert encoders.write(fitted) == before
