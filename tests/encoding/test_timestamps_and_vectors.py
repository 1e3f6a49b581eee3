"""The kinds whose cells become several entries."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoding.helpers import TIMES, VECTORS, N, reloaded
from encoding.test_encoder import BOTH_ROUTES, assert_same, names
from sklearn.preprocessing import StandardScaler

from handfm import Encoder
from handfm.encoding.frames import CellError

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "form",
    [
        list,
        pd.Series,
        pl.Series,
        pa.array,
        lambda times: np.array(times, "datetime64[ns]"),
        lambda times: pd.Series(times).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        lambda times: [str(time) for time in times],
        lambda times: [f"{time.isoformat()}.250Z" for time in times],
    ],
)
def test_a_timestamp_is_its_hour_weekday_and_day(form):
    times = [*TIMES, datetime(2024, 2, 29)]
    fitted = Encoder().fit({"at": form(times), "x": ["x"] * len(times)})
    rows = reloaded(fitted).transform({"at": form(times), "x": ["x"] * len(times)})
    spelled = "at.hour={0.hour};at.weekday={0:%a};at.day={0:%Y-%m-%d};x=x"
    assert names(rows) == ";".join(map(spelled.format, times)).split(";")
    assert rows.field_names == ("at.hour", "at.weekday", "at.day", "x")
    assert fitted._fields == {"at": [0, 1, 2], "x": [3]}
    assert len(fitted._features_of("at")) == fitted.n_features_ - 3
    assert len(fitted._features_of("at.weekday")) == 2 + 7
    assert_same(fitted.transform({"at": form(times[-3:]), "x": ["x"] * 3}), rows[-3:])


def test_later_days_missing_times_and_plain_dates():
    fitted = Encoder().fit({"at": [*TIMES, None, "never", "never"]})
    later = fitted.transform({"at": [None, "never", *(t + timedelta(70) for t in TIMES)]})
    assert [name.split("=")[1] for name in names(later[:2])] == ["<missing>"] * 3 + ["never"] * 3
    assert set(names(later[2:])[2::3]) == {"at.day=<other>"}
    dates = [time.date() for time in TIMES]
    for form in (dates, pd.to_datetime(dates), list(map(str, dates))):
        assert names(Encoder().fit_transform({"on": form})) == [f"on={day}" for day in dates]


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        list,
        np.ndarray.tolist,
        lambda vectors: pd.Series(list(vectors.astype(np.float32))),
        pl.Series,
        lambda vectors: pa.array(vectors.tolist()),
        lambda vectors: [str(vector) for vector in vectors],
        lambda vectors: [str(list(vector)) for vector in vectors],
        lambda vectors: ["|".join(map(str, vector)) for vector in vectors],
    ],
)
def test_a_vector_is_scaled_numbers_in_one_field(form):
    vectors = VECTORS[:300]
    fitted = Encoder().fit({"v": form(vectors)})
    rows = reloaded(fitted).transform({"v": form(vectors)})
    assert list(rows.feature_names) == ["v=<missing>", "v[0]", "v[1]", "v[2]", "v[3]"]
    standard = StandardScaler().fit_transform(vectors)
    np.testing.assert_allclose(rows.toarray()[:, 1:], standard / 2, rtol=0.06, atol=0.02)
    assert rows.n_fields == 1
    assert_same(fitted.transform({"v": form(vectors[:3])}), rows[:3])


@BOTH_ROUTES
def test_vectors_that_are_missing_or_wrong(copies):
    fitted = Encoder().fit({"v": [None, [0.5, 1.0], [1.5, 3.0]]})
    rows = fitted.transform({"v": [None, [], np.nan, [None, np.nan], [None, 3], [1, 2]] * copies})
    assert names(rows[:6]) == ["v=<missing>"] * 4 + ["v[1]"]
    for bad, problem in [([1.0], "one length"), ([1.0, np.inf], "infinite"), ("a|b", "plain")]:
        with pytest.raises(CellError, match=f"row 1.*{problem}"):
            fitted.transform({"v": [[1, 2], bad] * copies})


def test_flags_are_a_vector_and_ids_are_tags_whatever_their_count():
    rng = np.random.default_rng(0)
    table = {"flags": rng.integers(2, size=(N, 5)), "last": rng.integers(99, size=(N, 5)) * 1.0}
    assert Encoder().fit(table).kinds_ == {"flags": "vector", "last": "tags"}
