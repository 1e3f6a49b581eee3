"""Matrices, tables and sparse files of every form and width."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import toys
from scipy import sparse
from toys import each_classifier, each_estimator, exact, quick, scores

import handfm
from handfm import Rows


@each_estimator
def test_a_category_not_seen_in_training_is_the_other_category(kind):
    encoder = handfm.Encoder(min_count=1)
    model = quick(kind, encoder=encoder).fit(*toys.table(kind))
    new = {"city": ["Rome", "Bern"], "shop": ["a", "a"], "price": [50.0, 50.0]}
    other = list(model.encoder_.get_feature_names_out()).index("city=<other>")
    assert model.encoder_.transform(new).toarray()[:, other].all()
    assert not model.factors_[other].any()
    assert np.ptp(scores(model, new)) == 0


@each_estimator
@pytest.mark.quick
def test_a_matrix_or_file_of_another_width(kind, tmp_path):
    X, y = toys.matrix(kind)
    model = quick(kind).fit(X, y)
    for width in (4, 6):
        with pytest.raises(ValueError, match=f"{width} features.*expecting 5"):
            model.predict(np.ones((2, width)))
    (tmp_path / "rows").write_text("1 0:1 2:0.5\n1 0:1 2:0.5 5:1 900:3")
    rows, _ = handfm.read_libsvm(tmp_path / "rows")
    assert scores(model, rows[0]) == scores(model, [[1, 0, 0.5, 0, 0]])
    with pytest.raises(ValueError, match="index 900.*columns 0 to 4.*counts from 1"):
        model.predict(rows)
    handfm.write_libsvm(tmp_path / "train", X)
    model = quick(kind).fit(handfm.read_libsvm(tmp_path / "train")[0], y)
    assert np.ptp(scores(model, rows)) == 0  # a later file may have features that this one lacked


RNG, ZIPF = np.random.default_rng(0), 1 / np.arange(1, 601) ** 0.8


@pytest.mark.parametrize("dtype", [int, np.float32])
@pytest.mark.parametrize(
    ("column", "are_ids"),
    [
        (RNG.integers(0, 12, 3000), True),
        (RNG.integers(1, 900, 3000), True),
        (RNG.choice(600, 3000, p=ZIPF / ZIPF.sum()), True),
        (RNG.choice(RNG.integers(10**5, 10**6, 300), 3000), True),
        (RNG.triangular(0, 0, 900, 3000).round(), True),  # later ids are rarer
        (RNG.integers(0, 2, 3000), False),
        (RNG.integers(1, 6, 3000), False),
        (RNG.integers(18, 80, 3000), False),
        (RNG.poisson(5, 3000), False),
        (RNG.integers(0, 30, 3000) * (RNG.random(3000) < 0.2), False),
        (RNG.normal(2000, 300, 3000).round(), False),
        (RNG.lognormal(3, 1, 3000).round(), False),
    ],
)
def test_a_matrix_that_may_hold_ids_says_how_to_pass_them(column, are_ids, dtype, recwarn):
    X, y = np.column_stack((np.arange(3000) % 2, column)).astype(dtype), np.arange(3000) % 3
    handfm.FMRegressor(max_epochs=1).fit(X, y)
    said = [str(warning.message) for warning in recwarn if "could be ids" in str(warning.message)]
    assert ["encoder=Encoder({1: 'categorical'})" in text for text in said] == [True] * are_ids


def forms_of(X):
    """The same numbers in many containers, each with the arrays that must not change."""
    wide, backwards, frozen = sparse.csr_matrix(X), sparse.csr_matrix(X[:, ::-1]), X.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    unsorted = sparse.csr_matrix((backwards.data, 4 - backwards.indices, backwards.indptr), X.shape)
    i, j = np.indices(X.shape).reshape(2, -1)
    halves = sparse.coo_array((np.tile(X.ravel() / 2, 2), (np.tile(i, 2), np.tile(j, 2))))
    for array in (frozen, wide.data, wide.indices, wide.indptr):
        array.setflags(write=False)
    yield from (X.astype(np.float32), X.astype(">f8"), X.astype(object), np.asfortranarray(X))
    yield from (X.tolist(), frozen, wide, unsorted, halves)
    yield from (sparse.csr_array(X).asformat(name) for name in ("csc", "lil", "dok", "bsr", "dia"))


@each_classifier
def test_every_form_of_matrix_takes_one_path_and_is_left_unchanged(kind):
    X, y = toys.matrix(kind, 40)
    X = np.round(X * 8) / 8
    expected = scores(quick(kind).fit(X, y), X)
    for form in forms_of(X):
        before = pickle.dumps(form)
        np.testing.assert_array_equal(scores(quick(kind).fit(form, y), form), expected)
        assert pickle.dumps(form) == before


@pytest.mark.quick
def test_one_feature_index_in_two_fields():
    X = Rows([0, 2, 4], [0, 0, 0, 1], [2.0, 3.0, 1.0, 1.0], [0, 1, 0, 1])
    model = exact(handfm.FFMRegressor).fit(X, [1.0, 0.0])
    V = model.factors_
    expected = model.intercept_ + 5 * model.coef_[0] + 6 * V[0, 1] @ V[0, 0]
    assert model.predict(X)[0] == pytest.approx(expected, abs=1e-12)


def test_a_numeric_column_in_afm_joins_the_pairs():
    rng = np.random.default_rng(0)
    side, amount = rng.choice(["buy", "sell"], 1000), rng.normal(size=1000)
    X, y = {"side": side, "amount": amount}, np.where(side == "buy", amount, -amount)
    model = handfm.AFMRegressor(encoder=handfm.Encoder({"amount": "scaled"}), random_state=0)
    assert model.fit(X, y).score(X, y) > 0.9


@each_classifier
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.quick
def test_libffm_lines_with_no_label_spaces_blank_lines_or_only_zeros(kind, normalize, tmp_path):
    X, y = toys.matrix(kind)
    model = quick(kind, normalize=normalize).fit(toys.as_rows(X), y)
    (tmp_path / "rows").write_text("0:0:1 1:2:0.5  \n\n0:1:0 2:4:0\n\n")
    rows, labels = handfm.read_libffm(tmp_path / "rows")
    expected = [scores(model, toys.as_rows(np.array([[1, 0, 0.5, 0, 0]])))[0], model.intercept_]
    assert labels is None
    np.testing.assert_allclose(scores(model, rows), expected, rtol=1e-6)


def test_a_parse_error_exits_non_zero_with_file_line_and_cause(tmp_path):
    data, output = tmp_path / "clicks.libsvm", tmp_path / "model.npz"
    data.write_text("1 0:1 2:1\n0 1:1 3:1\n1 0:1 2:oops\n")
    command = [sys.executable, "-m", "handfm", "train", data, "--model", "fm", "-o", output]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode != 0 and not output.exists()
    assert all(part in done.stderr for part in ("clicks.libsvm", "line 3", "oops")), done.stderr
    assert "Traceback" not in done.stderr
