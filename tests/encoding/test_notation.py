"""Units, times of day, dates and float32, and the rules that saved encoders keep."""

import unicodedata
from datetime import time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from encoding.helpers import TIMES, as_first_released, reloaded
from encoding.test_encoder import BOTH_ROUTES, assert_same, names

from handfm import Encoder
from handfm.encoding.frames import CellError
from handfm.storage import encoders

pytestmark = pytest.mark.filterwarnings("error")
MINUTES = np.random.default_rng(0).integers(0, 1440, 300).tolist()


def clock(minutes):
    return time(*divmod(minutes, 60))


@pytest.mark.parametrize("kinds", [None, {"x": "scaled"}])
@pytest.mark.parametrize(
    "show, number",
    [
        (lambda m: f"{clock(m):%H:%M}", lambda m: m / 60),
        (lambda m: f"{clock(m):%I:%M %p}".lstrip("0"), lambda m: m / 60),
        (lambda m: f"{clock(m):%I:%M\u202f%p}".lower(), lambda m: m / 60),
        (clock, lambda m: m / 60),
        (lambda m: timedelta(minutes=m), lambda m: m / 60),
        (lambda m: np.timedelta64(m, "m"), lambda m: m / 60),
        (lambda m: str(timedelta(minutes=3 * m - 99)), lambda m: (3 * m - 99) / 60),
        (lambda m: str(pd.Timedelta(minutes=3 * m - 99)), lambda m: (3 * m - 99) / 60),
        (lambda m: str(timedelta(seconds=3 * m)).removeprefix("0:"), lambda m: m / 1200),
        (lambda m: f"{m} min", lambda m: m),
        (lambda m: f"{m % 50} day{'s' * (m % 50 != 1)}", lambda m: m % 50),
        (lambda m: f"{m / 10 - 40:.1f}°C", lambda m: (m - 400) / 10),
        (lambda m: f"{m / 10}%", lambda m: m / 10),
        (lambda m: f"${m * 2.5:,.2f}", lambda m: m * 2.5),
    ],
)
def test_times_and_numbers_with_one_unit_are_numbers(show, number, kinds):
    cells = [*map(show, MINUTES), None]
    expected = Encoder(kinds or {"x": "smooth"}).fit_transform({"x": [*map(number, MINUTES), None]})
    fitted = reloaded(Encoder(kinds).fit({"x": cells}))
    assert_same(fitted.transform({"x": cells}), expected)
    assert_same(fitted.transform({"x": cells[-3:]}), expected[-3:])


@pytest.mark.parametrize("form", [pd.Series, pl.Series, lambda cells: list(map(str, cells))])
@pytest.mark.parametrize("show", [clock, lambda m: timedelta(minutes=m)])
def test_typed_times_and_their_text_agree(show, form):
    cells = list(map(show, MINUTES))
    fitted = Encoder().fit({"x": form(cells)})
    assert_same(fitted.transform({"x": cells}), Encoder().fit_transform({"x": cells}))
    assert_same(fitted.transform({"x": form(cells)}), fitted.transform({"x": cells}))


@BOTH_ROUTES
@pytest.mark.parametrize(
    "show, words",
    [
        ("{} min".format, ["1 Season", "2 Seasons"]),
        ("{} GB".format, ["1 TB"]),
        ("{} years".format, ["40+ years"]),
        ("${}.99".format, ["Free"]),
        (lambda m: f"{clock(m):%H:%M}", ["TBD", "930"]),
    ],
)
def test_common_cells_without_the_unit_are_categories_beside_the_knots(show, words, copies):
    cells = list(map(show, MINUTES))
    fitted = reloaded(Encoder().fit({"x": cells + words * 20 + ["private"]}))
    alone = Encoder().fit_transform({"x": cells})
    has_same_knots = names(fitted.transform({"x": cells})) == names(alone)
    assert fitted.kinds_ == {"x": "smooth"} and has_same_knots
    later = fitted.transform({"x": [*words, "private", None] * copies})
    assert names(later) == [f"x={word}" for word in (*words, "<missing>", "<missing>")] * copies
    with pytest.raises(CellError, match="row 300.*not in the column's unit"):
        Encoder({"x": "scaled"}).fit({"x": cells + words})


def test_a_later_column_in_another_unit_is_named():
    lengths = Encoder().fit({"x": [f"{m} min" for m in MINUTES]})
    assert_same(lengths.transform({"x": [109]}), lengths.transform({"x": ["109 mins"]}))
    with pytest.warns(UserWarning, match="'x' is empty, or in another unit, in every row"):
        lengths.transform({"x": ["2 h"] * 5})


@pytest.mark.parametrize("show", ["{}i", "{}X", "{}00K", "{}th St", "3:{}"])
def test_codes_that_look_like_amounts_are_categories_if_each_can_be_learnt(show):
    cells = [show.format(k) for k in np.random.default_rng(0).integers(10, 60, 2000)]
    assert names(Encoder().fit_transform({"x": cells})) == [f"x={cell}" for cell in cells]
    assert Encoder().fit({"x": cells[:150]}).kinds_ == {"x": "smooth"}
    assert Encoder().fit({"duration": cells}).kinds_ == {"duration": "smooth"}


@pytest.mark.parametrize(
    "cells",
    [
        ["3G", "4G", "5G"] * 20,
        [f"{m % 40}{'ABC'[m % 3]}" for m in MINUTES],
        [f"{m}@example.org" for m in MINUTES],
        [f"{m}.jpg" for m in MINUTES],
        [f"00:16:3e:{m // 256:02x}:{m % 256:02x}" for m in MINUTES],
    ],
)
def test_codes_that_start_with_a_number_stay_categories(cells):
    assert Encoder().fit({"x": cells}).kinds_ == {"x": "categorical"}


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y/%m/%d %H:%M:%S",
        "%d/%m/%Y %H:%M",
        "%m/%d/%y %I:%M %p",
        "%d.%m.%Y %H:%M",
        "%b %d, %Y %I:%M:%S %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%d %H:00:00",
        "%Y-%m-%d %H:%M:%S UTC",
        "%Y-%m-%d %H:%M:%S +0000",
        "%d.%m.%y %H:%M",
        "%d-%b-%y %H:%M",
        "%y-%m-%d %H:%M",
        "%a %b %d %H:%M:%S %Y",
        "%a %b %d %H:%M:%S +0000 %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%A, %B %d, %Y at %I:%M%p",
        "%Y%m%d %H:%M:%S",
        "%d-%b-%Y",
        "%m/%d/%Y",
    ],
)
def test_dates_are_read_as_people_write_them(spelling):
    times = sorted(TIMES, key=lambda time: time.day)[::4]  # the first days are all ambiguous
    written = [f"{time:{spelling}}" for time in times]
    typed = times if ":" in spelling else [time.date() for time in times]
    fitted, expected = (
        reloaded(Encoder().fit({"x": written})),
        Encoder().fit_transform({"x": typed}),
    )
    assert_same(fitted.transform({"x": written}), expected)
    assert_same(fitted.transform({"x": written[0]}), expected[0])


def test_times_that_cannot_be_read_are_named():
    with pytest.warns(UserWarning, match="'x' has times in a format.*2024-01-31 17:45"):
        Encoder().fit({"x": [f"{time:%d. Mai %Y, %H:%M} Uhr" for time in TIMES]})


def test_a_time_whose_day_and_month_could_be_either_way_round_is_refused():
    early = [time for time in TIMES if time.day <= 12]
    with pytest.raises(ValueError, match="Column 'x'.*with the day or with the month"):
        Encoder().fit({"x": [f"{time:%d/%m/%Y %H:%M}" for time in early]})
    dates = [f"{time:%d/%m/%Y}" for time in early]
    assert names(Encoder().fit_transform({"x": dates})) == [f"x={day}" for day in dates]


@BOTH_ROUTES
@pytest.mark.parametrize("kinds", [{"x": "categorical"}, {"x": "hashed"}, {"x": "tags"}])
def test_float32_and_its_widened_values_are_one_category(kinds, copies):
    narrow = np.array([0.1, 0.15, 1 / 3, 1234.56, 2.5e-7] * 2 * copies, np.float32)
    forms = [narrow, narrow.tolist(), narrow.astype(float), list(map(str, narrow.tolist()))]
    expected = Encoder(kinds, hash_size=999).fit_transform({"x": narrow})
    assert len(set(expected.indices)) == 5
    for trained in forms:
        fitted = reloaded(Encoder(kinds, hash_size=999).fit({"x": trained}))
        for later in forms:
            assert_same(fitted.transform({"x": later}), expected)


def test_a_saved_encoder_does_not_take_up_the_rule_for_float32():
    old = as_first_released(Encoder().fit({"x": [0.1, 0.2] * 2}))
    assert names(reloaded(old).transform({"x": [float(np.float32(0.1))]})) == ["x=<other>"]


def test_a_stored_vocabulary_with_decomposed_accents_matches():
    state = encoders.write(as_first_released(Encoder().fit({"x": list("abc")})))
    (column,) = state["fitted"]["columns"]
    del column["version"]
    column["categories"] = [unicodedata.normalize("NFD", c) for c in ("Köln", "Malmö")] + ["Malmö"]
    cells = ["Köln", unicodedata.normalize("NFD", "Köln"), "Malmö"]
    assert reloaded(encoders.read(state)).transform({"x": cells}).indices.tolist() == [2, 2, 4]
