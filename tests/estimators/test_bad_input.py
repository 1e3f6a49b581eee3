"""Mistakes get an error that names them. Odd input gets a finite model or such an error."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from toys import assert_same, each_classifier, each_estimator, quick, scores

import handfm
from handfm import AFMClassifier, FFMClassifier, FMClassifier, FMRegressor

BAD_SETTINGS = {
    "n_factors": [0, 2.5, "8", True, 10**9],
    "optimizer": ["Adam", None],
    "learning_rate": [0, -1, np.nan, np.inf, "fast", 10**400],
    "max_epochs": [0, 1.5],
    "l2_linear": [-1, None],
    "l2_factors": [np.nan],
    "init_std": [-0.1],
    "fit_intercept": ["no"],
    "linear_only": ["price", 1, [5], [-1], ["price"], [True, False, False, False, False]],
    "validation_fraction": [0, 1, 20],
    "patience": [0],
    "metric": ["rmse", len],
    "encoder": ["auto", handfm.Encoder()],
    "backend": ["torch"],
    "dtype": ["float16", int, np.zeros(2)],
    "n_jobs": [0, 1.5],
    "random_state": [-1, "seed"],
    "class_weight": ["auto", {0: -1}, {2: 1}, [1, 2]],
    "fields": [[0, 1], "abcde", [0, 0, 0, 0, -1], [0.5] * 5, [0, 0, 0, 0, 10**6], [[0]] * 5],
    "attention_size": [0],
    "dropout": [1, -0.1],
    "l2_attention": [-1],
    "pretrain_epochs": [-1],
}


@pytest.mark.parametrize("name", BAD_SETTINGS)
def test_a_bad_setting_is_named(name):
    kind = FFMClassifier if name == "fields" else AFMClassifier
    for value in BAD_SETTINGS[name]:
        with pytest.raises(ValueError, match=name.replace("fields", "field")):
            kind(**{name: value}).fit(*toys.matrix(kind))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[1, np.nan], [1, 1]]}, "NaN.*row 0"),
        ({"X": [[1, 1], [None, 1]]}, "NaN.*row 1"),
        ({"X": [[1, 1], [1e300, 1]]}, "too large for float32"),
        ({"X": [[1, 1], [10**400, 1]]}, "X must hold numbers"),
        ({"X": [["a", "b"], ["c", "d"]]}, "as a table"),
        ({"X": [[1, 1], [1]]}, "rows of X differ in length"),
        ({"X": [1, 2]}, "2D"),
        ({"X": np.ma.masked_equal([[1, 2], [3, 4]], 2)}, "masked"),
        ({"X": np.empty((0, 2)), "y": []}, "0 sample"),
        ({"y": [0, 1, 1]}, "2 rows"),
        ({"y": [0, np.nan]}, "row 1.*NaN"),
        ({"y": ["a", np.nan]}, "row 1"),
        ({"y": [1, None]}, "row 1"),
        ({"y": [1, "a"]}, "all numbers or all text"),
        ({"y": [0, [1, 2]]}, "y "),
        ({"y": pd.Series([[0], [1]])}, "row 0"),
        ({"y": pd.Series([True, None], dtype="boolean")}, "row 1"),
        ({"y": pl.Series(["a", None])}, "row 1"),
        ({"y": np.ma.masked_equal([0, 1], 1)}, "masked"),
        ({"y": np.array([0, 1], "datetime64[D]")}, "datetime"),
        ({"sample_weight": [1]}, "sample_weight"),
        ({"sample_weight": [1, -1]}, "sample_weight"),
        ({"sample_weight": [1, np.nan]}, "sample_weight"),
        ({"sample_weight": ["a", "b"]}, "sample_weight"),
        ({"sample_weight": [1j, 1]}, "sample_weight"),
        ({"sample_weight": [1e308, 1e308]}, "sample_weight"),
        ({"sample_weight": [0, 0]}, "weight of zero"),
        ({"eval_set": np.eye(2)}, "eval_set"),
        ({"eval_set": (np.eye(3), [0, 1, 1])}, "3 features"),
        ({"eval_set": (np.empty((0, 2)), [])}, "eval_set"),
    ],
)
@pytest.mark.parametrize("kind", [FMClassifier, FMRegressor])
def test_a_bad_argument_is_named_and_the_model_is_kept(kind, arguments, message):
    good = {"X": np.eye(2), "y": [0, 1]}
    model = quick(kind).fit(**good)
    with pytest.raises(ValueError, match=message):
        model.fit(**good | arguments)
    assert_same(model, quick(kind).fit(**good))


def test_no_classes_are_named_as_such():
    with pytest.raises(ValueError, match="classes"):
        FMClassifier().partial_fit(np.eye(2), [0, 1], classes=[])


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y.astype(np.uint8),
        lambda y: y.astype(np.float16),
        lambda y: y.astype(">i4"),
        lambda y: y.astype(object),
        lambda y: y.astype("S1"),
        lambda y: [Decimal(int(label)) for label in y],
        lambda y: pd.Series(y, index=np.arange(len(y))[::-1], dtype="Int64"),
        lambda y: pd.Series(y, dtype="boolean"),
        lambda y: pd.Series(y.astype(str), dtype="category"),
        lambda y: pd.Series(y.astype(str), dtype="string"),
        lambda y: pl.Series(y.astype(str)),
        lambda y: pl.Series(y == 1),
    ],
)
@pytest.mark.parametrize("kind", [FMClassifier, FMRegressor])
def test_targets_of_any_type(kind, convert):
    X, y = toys.matrix(FMClassifier)
    model, plain = quick(kind).fit(X, convert(y)), quick(kind).fit(X, y)
    assert_same(model, plain)
    assert model.score(X, convert(y)) == plain.score(X, y)


def test_damaged_sparse_matrices_are_refused():
    """SciPy's own conversions trust these arrays, so this runs where a crash is a failure."""
    code = """
        import numpy as np, handfm, toys
        from scipy import sparse
        X, y = np.arange(1.0, 25).reshape(6, 4), [0, 1] * 3
        model = toys.quick(handfm.FMClassifier, backend="numpy").fit(X, y)
        parts = dict.fromkeys(["csr", "csc", "bsr"], ["indices", "indptr", "data"])
        parts |= {"coo": ["row", "col", "data"], "lil": ["rows", "data"], "dia": ["data"]}
        for form, names in parts.items():
            for name in names:
                for damage in ("short",) if name == "data" else ("short", -7, 10**9):
                    matrix = sparse.csr_matrix(X).asformat(form)
                    array = getattr(matrix, name)
                    if form == "lil":
                        array[0] = array[0][:-1] + ([] if damage == "short" else [damage])
                    elif damage == "short":
                        setattr(matrix, name, array[:-1])
                    else:
                        array[1] = damage
                    try:
                        model.predict(matrix)
                        print("accepted", form, name, damage)
                    except ValueError as error:
                        if "damaged" not in str(error):
                            print(form, name, damage, error)
    """
    assert toys.python(code) == ""


@each_estimator
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam"])
@pytest.mark.parametrize("what", ["X", "y", "weight", "one cell"])
@pytest.mark.filterwarnings("error")
def test_extreme_sizes_give_a_sound_model_or_a_clear_error(kind, optimizer, what, tmp_path):
    for size in (1e-300, 1e-40, 1e-29, 1e-12, 1e14, 1e25, 3e38, 1e300):
        X, y = toys.matrix(kind, 60)
        X, y = X * (size if what == "X" else 1), y * (size if what == "y" else 1)
        X[0, 0] = size if what == "one cell" else X[0, 0]
        model = kind(optimizer=optimizer, max_epochs=3, random_state=0)
        try:
            model.fit(X, y, np.full(60, size if what == "weight" else 1))
        except ValueError as error:
            assert "scale" in str(error).lower(), size
            continue
        assert np.isfinite(scores(model, X)).all(), size
        assert np.isfinite([v for record in model.history_ for v in record.values()]).all(), size
        model.save(tmp_path / "model", training_state=True)
        assert_same(handfm.load(tmp_path / "model"), model)


@each_estimator
@pytest.mark.parametrize("size", [1e-4, 1e4])
def test_the_unit_of_the_sample_weights_does_not_ruin_the_default_fit(kind, size):
    (X, y), test = toys.table(kind, 1000), toys.table(kind, 1000, seed=1)
    plain, weighted = (kind(random_state=0).fit(X, y, np.full(1000, w)) for w in (1, size))
    assert weighted.score(*test) > plain.score(*test) - 0.05


@each_classifier
@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_a_score_that_overflows_is_an_error(kind, backend):
    X, y = toys.matrix(kind, 20)
    model = toys.exact(kind, backend=backend).fit(X, y)
    with pytest.raises(ValueError, match="row 1 overflows"):
        model.predict_proba([[1] * 5, [1e200] * 5])


@each_estimator
def test_rows_that_are_all_empty_learn_the_intercept(kind):
    X, y = np.zeros((80, 3)), np.arange(80) % 4 > 0
    model = kind(random_state=0).fit(X, y)
    mean = model.predict_proba(X)[0, 1] if kind in toys.CLASSIFIERS else model.predict(X)[0]
    assert mean == pytest.approx(0.75, abs=0.1)


@each_estimator
def test_a_table_and_a_matrix_are_not_mixed_up(kind):
    (X, y), (table, late) = toys.matrix(kind), toys.table(kind)
    with pytest.raises(ValueError, match="fitted on a table.*city, shop, price"):
        quick(kind).fit(table, late).predict(X)
    with pytest.raises(ValueError, match="fitted on a matrix"):
        quick(kind).fit(X, y).predict(table)


def test_a_wide_matrix_needs_fields():
    with pytest.raises(ValueError, match="fields="):
        FFMClassifier().fit(np.eye(2, 5000), [0, 1])


@pytest.mark.parametrize("backend", ["numba", "numpy"])
def test_the_optimizer_cannot_change_under_a_running_fit(backend):
    model = toys.quick(handfm.FMRegressor, backend=backend)
    callbacks = [lambda model, _: model.set_params(optimizer="adam")]
    with pytest.raises(ValueError, match="optimizer can't change"):
        model.fit(*toys.matrix(handfm.FMRegressor), callbacks=callbacks)


def test_lists_of_columns_may_come_from_pandas(tmp_path):
    import pandas as pd

    X, y = toys.matrix(handfm.FFMRegressor)
    lists = {"fields": pd.Series(list("aabbc")), "linear_only": pd.Index([4])}
    toys.quick(handfm.FFMRegressor, **lists).fit(X, y).save(tmp_path / "model.npz")
    assert handfm.load(tmp_path / "model.npz").factors_.shape[1] == 3
