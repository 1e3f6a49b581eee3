"""Records, Arrow tables, and types that a table declares."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoding.test_encoder import assert_same, names

import handfm
from handfm import Encoder
from handfm.encoding.encoder import fit_chunks

pytestmark = pytest.mark.filterwarnings("error")


N = 1200


rng = np.random.default_rng(0)


def test_a_record_may_leave_out_a_missing_cell():
    rows = Encoder().fit_transform([{"a": "x"}, {"b": "y", "a": "x"}])
    assert names(rows) == ["a=x", "b=<missing>", "a=x", "b=y"]
    with pytest.raises(TypeError, match="Row 1 is a list"):
        Encoder().fit([{"a": "x"}, ["x"]])


@pytest.mark.parametrize("convert", [pa.table, lambda table: pa.table(table).to_pylist()])
def test_a_model_takes_records_and_arrow_as_it_takes_a_dict(convert):
    table, y = {"a": list("xyz") * 20, "b": [1, 2] * 30}, np.arange(60) % 3
    model = handfm.FMRegressor(backend="numpy", max_epochs=2, random_state=0)
    expected = model.fit(table, y).predict(table)
    np.testing.assert_array_equal(model.fit(convert(table), y).predict(convert(table)), expected)


def test_headers_that_declare_a_type():
    table = {
        "who:token": rng.integers(300, size=N) * 1000,
        "genre:token_seq": ["Comedy Drama", "Drama"] * (N // 2),
        "when:float": rng.integers(300, size=N),
        "place:float_seq": ["1 2", "3 5"] * (N // 2),
    }
    fitted = Encoder().fit(table)
    assert list(fitted.kinds_.values()) == ["categorical", "tags", "smooth", "vector"]
    assert names(fitted.transform(table)[0])[1:3] == [
        f"genre:token_seq={g}" for g in ("Comedy", "Drama")
    ]


@pytest.mark.parametrize(
    "declare",
    [
        lambda cells: pd.DataFrame({"price": pd.Categorical(cells)}),
        lambda cells: {"price": pd.Categorical(cells)},
        lambda cells: pl.DataFrame({"price": cells}).cast(pl.String).cast(pl.Categorical),
        lambda cells: {
            "price": pl.Series(list(map(str, cells)), dtype=pl.Enum(map(str, range(200))))
        },
        lambda cells: pa.table({"price": pa.array(cells).dictionary_encode()}),
    ],
)
def test_a_declared_categorical_of_numbers_is_categorical(declare):
    cells = np.arange(N) % 200
    expected = Encoder({"price": "categorical"}).fit_transform({"price": cells})
    assert_same(Encoder().fit_transform(declare(cells)), expected)
    assert fit_chunks(Encoder(), [declare(cells)]).kinds_ == {"price": "categorical"}
