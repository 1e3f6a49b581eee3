import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk

from handfm.metrics import accuracy, auc, log_loss, mae, rmse

ORACLES = {
    log_loss: sk.log_loss,
    auc: sk.roc_auc_score,
    accuracy: sk.accuracy_score,
    rmse: sk.root_mean_squared_error,
    mae: sk.mean_absolute_error,
}
every_metric = pytest.mark.parametrize("metric", ORACLES)
Y, P = np.array([0, 1, 1, 0, 1]), np.array([0.1, 0.8, 0.4, 0.4, 0.3])


@every_metric
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("decimals", [1, 15])
def test_equals_scikit_learn_on_200_000_rows(metric, weighted, decimals):
    rng = np.random.default_rng(0)
    p = rng.random(200_000)
    y = (rng.random(len(p)) < p).astype(int)
    guess = p.round(0 if metric is accuracy else decimals)  # ties, and exact 0 and 1
    weight = rng.exponential(size=len(p)) * (rng.random(len(p)) < 0.9) if weighted else None
    expected = ORACLES[metric](y, guess, sample_weight=weight)
    assert metric(y, guess, weight) == pytest.approx(expected, rel=1e-11)


def test_metrics_match_a_worked_example():
    assert auc(Y, P) == pytest.approx(4.5 / 6)
    assert log_loss(Y, P) == pytest.approx(-np.log(0.9 * 0.8 * 0.4 * 0.6 * 0.3) / 5)
    assert accuracy(Y, P > 0.5) == pytest.approx(3 / 5)
    assert rmse([0, 0], [1, -7]) == pytest.approx(5)
    assert mae([0, 0], [1, -7]) == 4
    assert rmse(Y, Y) == 0


@pytest.mark.parametrize("labels", [(-1, 1), (False, True), ("no", "yes"), (1, 2), (0.5, 2.5)])
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_the_larger_of_any_two_labels_is_positive(labels, container):
    y = container([labels[i] for i in Y])
    for p in (P, np.c_[1 - P, P]):
        assert log_loss(y, p) == log_loss(Y, P)
        assert auc(y, p) == auc(Y, P)
    assert accuracy(y, [labels[int(p > 0.5)] for p in P]) == accuracy(Y, P > 0.5)


@pytest.mark.parametrize("label", [0, -1, False, 0.0, 1, True, 1.0])
def test_one_class_has_a_log_loss_but_no_auc(label):
    assert log_loss([label] * 2, [0.8] * 2) == pytest.approx(-np.log(0.8 if label == 1 else 0.2))
    with pytest.raises(ValueError, match="both classes"):
        auc([label] * 2, [0.1, 0.8])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_log_loss_of_a_confident_mistake_is_finite(dtype):
    p = np.array([1, 0], dtype)
    assert log_loss([0, 1], p) == pytest.approx(sk.log_loss([0, 1], p))


def test_extreme_sizes_do_not_overflow():
    assert rmse([0, 0], [1e200, -1e200]) == 1e200
    assert auc(Y, P, np.full(5, 1e308)) == auc(Y, P)
    assert mae(np.uint8([0]), np.uint8([255])) == 255


@every_metric
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, np.nan], [0, 1, 1]), "y_true contains NaN.*row 2"),
        (([0, 1, None], [0, 1, 1]), "y_true contains NaN.*row 2"),
        (([0, 1, pd.NA], [0, 1, 1]), "none missing"),
        (([0, 1, 1], [0, np.inf, 1]), "NaN or infinity.*row 1"),
        (([0, 1, 1], [1]), "3 rows but .* has 1"),
        ((Y[:, None], Y), r"shape \(5, 1\)"),
        ((Y, Y[:, None]), r"shape \(5, 1\)"),
        (([], []), "empty"),
        ((Y, Y + 1j), "real numbers"),
        ((Y, np.ma.masked_equal(Y, 0)), "masked"),
        ((Y, Y, [1, 1]), "sample_weight has 2"),
        ((Y, Y, -Y), "negative"),
        ((Y, Y, 0 * Y), "zero in every row"),
    ],
)
def test_invalid_input_raises_a_clear_error(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


@pytest.mark.parametrize(
    ("metric", "arguments", "message"),
    [
        (log_loss, (Y, P - 0.2), "between 0 and 1"),
        (log_loss, (Y, P + 0.5), "between 0 and 1"),
        (log_loss, (Y, np.c_[P, P]), "sum to 1"),
        (log_loss, (["yes"], [0.5]), "only the label 'yes'"),
        (log_loss, (["yes", None], [0.5, 0.5]), "missing"),
        (auc, (P, Y), "4 different labels"),
        (auc, (Y, P, Y), "both classes"),
        (accuracy, (Y, P), "fractions"),
        (accuracy, (["0", "1"], [0, 1]), "text"),
    ],
)
def test_wrong_kind_of_value_raises_a_clear_error(metric, arguments, message):
    with pytest.raises(ValueError, match=message):
        metric(*arguments)


def test_scipy_is_not_loaded():
    code = (
        "import sys, handfm; handfm.metrics.auc([0, 1], [0, 1]); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
