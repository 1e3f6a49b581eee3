"""An encoder among scikit-learn's own models and transformers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import handfm
from handfm import Encoder, Rows

pytestmark = pytest.mark.filterwarnings("error")


rng = np.random.default_rng(0)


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


def test_a_sparse_target_is_read_if_it_is_one_column():
    X, y = rng.normal(size=(30, 2)), rng.integers(0, 2, (30, 3))
    model = handfm.FMClassifier(max_epochs=1, random_state=0)
    expected = model.fit(X, y[:, 0]).coef_.tolist()
    for column in (y[:, :1], y[:, :1].T):
        assert model.fit(X, sparse.csr_matrix(column)).coef_.tolist() == expected
    with pytest.raises(ValueError, match="sparse matrix of shape .*one target a row"):
        model.fit(X, sparse.csr_matrix(y))


@pytest.mark.parametrize("library", [pd, pl])
def test_set_output_gives_a_frame_with_the_features_names(library):
    table = pd.DataFrame({"a": list("xyx"), "n": [1.0, 2.0, 3.0]}, index=[7, 5, 9])
    table = table if library is pd else pl.from_pandas(table)
    joiner = ColumnTransformer([("e", Encoder(), ["a"]), ("s", StandardScaler(), ["n"])])
    for step in (make_pipeline(Encoder()), joiner):
        expected = np.asarray(clone(step).fit_transform(table))
        step = clone(step.set_output(transform=library.__name__))
        for frame in (step.fit_transform(table), pickle.loads(pickle.dumps(step)).transform(table)):
            assert type(frame) is library.DataFrame
            assert list(frame.columns) == list(step.get_feature_names_out())
            assert library is pl or frame.index.tolist() == [7, 5, 9]
            np.testing.assert_allclose(frame.to_numpy(), expected, rtol=1e-6)
        assert type(step.set_output(transform="default").fit_transform(table)) is Rows


def test_a_model_gets_rows_from_its_encoder_whatever_its_output():
    encoder, table = Encoder().set_output(transform="pandas"), {"a": list("xy") * 10}
    model = handfm.FMClassifier(encoder=encoder, backend="numpy").fit(table, table["a"])
    assert model.score(table, table["a"]) == 1
    assert type(encoder.set_output().fit_transform(table)) is pd.DataFrame
    with pytest.raises(ValueError, match="'default' or 'pandas' or 'polars'"):
        encoder.set_output(transform="excel")
