"""Columns as they come in real tables: each is read for what it is, or named in a warning."""

import copy
import json
import pickle
import pickletools
import sys
import tracemalloc
import warnings
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from test_encoder import BOTH_ROUTES, assert_same, names

import handfm
from handfm import Encoder, Rows
from handfm.encoding import frames
from handfm.encoding.encoder import fit_chunks
from handfm.encoding.frames import CellError
from handfm.storage import encoders

pytestmark = pytest.mark.filterwarnings("error")
N = 1200
rng = np.random.default_rng(0)
TIMES = [datetime(2024, 2, 20) + timedelta(seconds=s) for s in rng.integers(2e6, size=N).tolist()]
VECTORS = rng.normal([0, 5, -300, 0], [1, 2, 50, 1e-3], (N, 4))
BASKETS = [rng.choice(500, rng.integers(2, 6), replace=False).tolist() for _ in range(N)]


def warnings_of(function, *arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*arguments)
    assert all(warning.filename == __file__ for warning in caught)
    return [str(warning.message) for warning in caught]


def reloaded(fitted):
    return encoders.read(json.loads(json.dumps(encoders.write(fitted))))


def as_first_released(fitted):
    """The encoder as it loads from a file that lacks what later releases save."""
    state = encoders.write(fitted)
    for column in state["fitted"]["columns"]:
        column.pop("literal"), column.pop("among"), column.pop("n_counted", None)
    return encoders.read(state)


def calls(function, *arguments):
    """A cost that is the same on any machine: how many lines of Python run."""
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        function(*arguments)
    finally:
        sys.settrace(before)
    return count


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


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
    assert list(fitted.kinds_.values()) == ["categorical", "tags", "binned", "vector"]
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
    assert fitted._field_columns == ("at", "at", "at", "x")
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
    table = {"flags": rng.integers(2, size=(N, 5)), "last": rng.integers(99, size=(N, 5)) * 1.0}
    assert Encoder().fit(table).kinds_ == {"flags": "vector", "last": "tags"}


@pytest.mark.parametrize(
    "show",
    [
        str,
        json.dumps,
        lambda ids: str(tuple(ids)),
        lambda ids: str(set(ids)),
        lambda ids: str(np.array(ids)),
        lambda ids: str(list(np.array(ids))),
        lambda ids: "^".join(map(str, ids)),
    ],
)
@pytest.mark.parametrize("item", [int, "née {}".format], ids=["numbers", "words"])
def test_a_printed_list_is_the_list(show, item):
    lists = [[item(number % 40) for number in basket] for basket in BASKETS[:100]]
    expected = Encoder().fit_transform({"x": lists})
    fitted = reloaded(Encoder().fit({"x": list(map(show, lists))}))
    assert_same(fitted.transform({"x": list(map(show, lists))}), expected)
    assert_same(fitted.transform({"x": lists}), expected)


@pytest.mark.parametrize(
    "cell, tags",
    [
        ("[New York]", ["New York"]),
        ("[Children's, Women's]", ["Children's", "Women's"]),
        ("""["it's", 'a, b', None]""", ["a, b", "it's"]),
        ("[REC]|[REC]", ["[REC]"]),
        ("[]", ["<missing>"]),
    ],
)
def test_awkward_printed_lists(cell, tags):
    assert names(Encoder({"x": "tags"}).fit_transform({"x": [cell]})) == [f"x={t}" for t in tags]


@pytest.mark.parametrize(
    "cells", [["(not set)", "(none)"], ["(0, 5]", "(5, 9]"], ['{"a": 1, "b": 2}']]
)
def test_brackets_alone_make_no_list(cells):
    assert Encoder().fit({"x": cells}).kinds_ == {"x": "categorical"}


@BOTH_ROUTES
@pytest.mark.parametrize("kind", ["categorical", "tags", "hashed"])
def test_a_no_break_space_is_a_space_except_to_an_encoder_of_the_first_release(kind, copies):
    plain, odd = {"x": ["New York"] * copies}, {"x": ["New\xa0York"] * copies}
    for training in (plain, odd):
        fitted = reloaded(Encoder({"x": kind}).fit(training))
        assert_same(fitted.transform(odd), fitted.transform(plain))
    old = pickle.loads(pickle.dumps(as_first_released(Encoder({"x": kind}).fit(plain))))
    assert old.transform({"x": "New\xa0York"}).indices != old.transform(plain).indices[0]


def test_an_encoder_of_the_first_release_still_splits_what_looks_like_a_list():
    old = as_first_released(Encoder().fit({"x": [["[a", "b]"]]}))
    assert names(old.transform({"x": "[a|b]"})) == ["x=[a", "x=b]"]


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
    x = rng.normal(170, 15, 20_000)
    x = np.where(rng.random(len(x)) < 0.6, x.round(-1), x.round())
    with pytest.warns(UserWarning, match="ids or amounts"):
        assert Encoder().fit({"x": x}).kinds_ == {"x": "binned"}


def test_a_first_piece_that_is_too_small_for_a_price_is_named():
    fitted = Encoder()
    said = [warnings_of(fitted.partial_fit, {"user": i, "price": i + 0.5}) for i in range(100)]
    assert [row for row, messages in enumerate(said) if messages] == [0, 32]
    assert all("column 'price'" in m and "fair sample" in m for m in said[0] + said[32])


def test_only_the_very_same_table_counts_once():
    users = np.arange(3000) % 100
    first, second = ({"user": users, "item": [f"i{i % 1500}" for i in range(3000)]} for _ in "12")
    first["item"][1234] = second["item"][1234] = "once"
    second["item"][2345] = "another"
    fitted = Encoder().fit(first)
    assert "item=once" not in fitted.partial_fit(copy.deepcopy(first)).get_feature_names_out()
    assert "item=once" in fitted.partial_fit(second).get_feature_names_out()


def test_growing_costs_by_the_rows_and_not_by_the_vocabulary():
    def costs(n):
        ids = np.concatenate([np.arange(n), np.arange(n // 2)])
        fitted, table = Encoder().fit({"user": ids}), {"user": [-1, -1, 3, n - 1]}
        other = {"user": [-2, -2, 4, n - 2]}
        return calls(fitted._extended, table), peak_bytes(fitted._extended, other)

    assert np.all(np.array(costs(30_000)) < 1.5 * np.array(costs(1000)))


def test_matching_names_costs_in_proportion_to_their_number():
    def cost(n):
        table = {f"c{i}": ["a"] for i in range(n)}
        shouted = {name.upper(): cells for name, cells in table.items()}
        fitted = Encoder(dict.fromkeys(shouted, "categorical"))
        return calls(lambda: (fitted.fit(table).transform(shouted), fitted._features_of(*shouted)))

    assert cost(400) < 4.2 * cost(100)


def test_one_long_label_costs_its_own_length():
    def refused(matrix):
        with pytest.raises(ValueError, match="must hold numbers"):
            handfm.FMRegressor(backend="numpy").fit(matrix, np.zeros(len(matrix)))

    cells = ["x" * 3000, *["a", "b"] * 10_000]
    refused([["a"]])  # so that imports are not counted
    assert peak_bytes(Encoder().fit_transform, {"x": cells}) < 5e6  # padded cells take 240e6
    assert peak_bytes(refused, [[cell] for cell in cells]) < 5e6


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


def test_pickles_name_no_private_class():
    fitted = Encoder({0: "tags"}).fit({0: BASKETS, "at": TIMES, "v": VECTORS})
    rows = fitted.transform({0: BASKETS, "at": TIMES, "v": VECTORS})
    for thing in (fitted, rows):
        texts = {
            text for _, text, _ in pickletools.genops(pickle.dumps(thing)) if type(text) is str
        }
        assert {text for text in texts if text.startswith("handfm")} == {type(thing).__module__}
    again = pickle.loads(pickle.dumps(fitted))
    assert again.kinds == {0: "tags"} and encoders.write(again) == encoders.write(fitted)
    assert_same(pickle.loads(pickle.dumps(rows)), rows)


def test_a_table_that_the_first_release_counted_last_is_still_known():
    state = encoders.write(Encoder(min_count=2).fit({"u": ["a", "a", "b"]}))
    state["fitted"]["checksum"] = 476326564  # as that release wrote it
    assert encoders.read(state).partial_fit({"u": ["a", "a", "b"]}).n_features_ == 3


def test_scikit_learns_own_models_follow_an_encoder():
    table = pd.DataFrame({"a": rng.choice(list("xyz"), 200), "n": rng.normal(size=200)})
    y = table["a"] == "x"
    as_csr = make_pipeline(Encoder(), FunctionTransformer(Rows.tocsr))
    for step in (
        Encoder(),
        as_csr,
        ColumnTransformer([("ids", Encoder(), ["a"]), ("n", StandardScaler(), ["n"])]),
        ColumnTransformer([("ids", Encoder(), ["a"]), ("n", as_csr, ["n"])]),
    ):
        assert make_pipeline(step, LogisticRegression()).fit(table, y).score(table, y) == 1
    assert (
        ColumnTransformer([("t", Encoder(), ["a"])]).fit(table).get_feature_names_out()[-1]
        == "t__a=z"
    )
    ffm = make_pipeline(Encoder(), handfm.FFMClassifier(backend="numpy", max_epochs=1)).fit(
        table, y
    )
    assert ffm[-1].factors_.shape[1] == 2


def test_rows_too_large_to_be_dense_say_how_to_stay_sparse():
    with pytest.raises(MemoryError, match="tocsr"):
        np.asarray(Rows(np.zeros(10**4, int), [], [], n_features=2**30))


def test_ffm_gets_its_fields_through_a_column_transformer():
    table = pd.DataFrame({name: rng.choice(list("xyz"), 50) for name in "ab"})
    table[["m", "n"]] = rng.normal(size=(50, 2))
    parts = [("numbers", StandardScaler(), ["m", "n"]), ("ids", Encoder(), ["a", "b"])]
    joiner = ColumnTransformer([*parts, ("again", Encoder(), ["a"])])
    ffm = handfm.FFMClassifier(backend="numpy", max_epochs=1)
    make_pipeline(joiner, ffm).fit(table, table["a"] == "x").predict(table[:1])
    rows = joiner.transform(table)
    assert ffm.factors_.shape[1] == 5 and rows.fields.tolist() == [0, 1, 2, 3, 4] * 50
    dense = [np.asarray(part.transform(table[names])) for _, part, names in joiner.transformers_]
    np.testing.assert_array_equal(rows.toarray(), np.hstack(dense))
    mixed = ColumnTransformer([parts[1], ("hot", OneHotEncoder(), ["a"])], sparse_threshold=0)
    assert mixed.fit_transform(table).n_fields == 2 + 3
    assert np.mean(rows) == pytest.approx(rows.toarray().mean())  # other functions see an array


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_matrix_column_far_from_zero_is_named(form):
    X = rng.normal([20, 2000, 0, 170, 7], [12, 10, 1, 30, 0], (200, 5))
    X[0, 4] = 0  # a flag that is nearly always on
    model = handfm.FMRegressor(max_epochs=1)
    (message,) = warnings_of(model.fit, form(X), X[:, 2])
    assert "columns 1, 3 of X" in message and "Centre" in message
    assert warnings_of(model.fit, form(X - X.mean(axis=0)), X[:, 2]) == []
    assert warnings_of(model.fit, dict(zip("abcde", X.T, strict=True)), X[:, 2]) == []


def test_a_sparse_target_is_read_if_it_is_one_column():
    X, y = rng.normal(size=(30, 2)), rng.integers(0, 2, (30, 3))
    model = handfm.FMClassifier(max_epochs=1, random_state=0)
    expected = model.fit(X, y[:, 0]).coef_.tolist()
    for column in (y[:, :1], y[:, :1].T):
        assert model.fit(X, sparse.csr_matrix(column)).coef_.tolist() == expected
    with pytest.raises(ValueError, match="sparse matrix of shape .*one target a row"):
        model.fit(X, sparse.csr_matrix(y))


def test_one_long_class_costs_its_own_length(tmp_path):
    X, y = np.ones((5000, 1)), ["x" * 3000] * 2 + ["no"] * 4998
    model = handfm.FMClassifier(max_epochs=1).fit(X, y)  # so that compiling is not counted
    assert peak_bytes(model.fit, X, y) < 5e6 and peak_bytes(model.score, X, y) < 5e6  # not 60e6
    model.save(tmp_path / "m.npz")
    assert handfm.load(tmp_path / "m.npz").classes_.tolist() == ["no", "x" * 3000]
