"""The estimators as scikit-learn uses them."""

import numpy as np
import pandas as pd
import pytest
import sklearn
import toys
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import check_estimator
from toys import each_classifier, each_estimator, quick

from handfm import Encoder, FFMClassifier, FFMRegressor, FMClassifier

BY_NATURE = {
    f"check_sample_weight_equivalence_on_{form}_data": "Two steps are not one step twice as long."
    for form in ("dense", "sparse")
}


@pytest.mark.parametrize(
    ("kind", "solver"),
    [(kind, "sgd") for kind in toys.CLASSIFIERS + toys.REGRESSORS]
    + [(kind, solver) for kind in (FMClassifier, FFMRegressor) for solver in ("als", "gibbs")],
)
@pytest.mark.filterwarnings("ignore")
def test_check_estimator(kind, solver):
    results = check_estimator(kind(solver=solver), expected_failed_checks=BY_NATURE, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 40


@each_estimator
def test_clone_keeps_the_settings_and_drops_the_fit(kind):
    X, y = toys.table(kind)
    model = quick(kind, encoder=Encoder(n_bins=4), linear_only=["shop"]).fit(X, y)
    copy = clone(model)
    assert repr(copy) == repr(model) and copy.encoder is not model.encoder
    assert is_classifier(copy) == (kind in toys.CLASSIFIERS) != is_regressor(copy)
    with pytest.raises(NotFittedError):
        copy.predict(X)
    toys.assert_same(copy.fit(X, y), model)


@each_estimator
def test_pipeline_after_an_encoder_equals_fitting_the_table(kind):
    X, y = toys.table(kind)
    pipeline, direct = make_pipeline(Encoder(), quick(kind)).fit(X, y), quick(kind).fit(X, y)
    toys.assert_same(pipeline[-1], direct)
    np.testing.assert_array_equal(pipeline.predict(X), direct.predict(X))


def test_the_encoder_hands_its_fields_to_ffm():
    X, y = toys.table(FFMClassifier)
    pipeline = make_pipeline(Encoder(), quick(FFMClassifier)).fit(pd.DataFrame(X), y)
    assert pipeline[-1].factors_.shape[:2] == (pipeline[0].n_features_, 3)


@each_estimator
@pytest.mark.parametrize("form", ["matrix", "rows", "pandas"])
def test_grid_search_finds_the_rate_that_learns(kind, form):
    X, y = (toys.table if form == "pandas" else toys.matrix)(kind, 300)
    X = {"matrix": np.asarray, "rows": toys.as_rows, "pandas": pd.DataFrame}[form](X)
    grid = {"learning_rate": [1e-9, 0.1]}
    search = GridSearchCV(quick(kind), grid, cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {"learning_rate": 0.1}
    toys.assert_same(search.best_estimator_, quick(kind, learning_rate=0.1).fit(X, y))


def test_nested_encoder_settings():
    X, y = toys.table(FFMClassifier)
    model = quick(FFMClassifier, encoder=Encoder({"price": "binned"}, n_bins=2))
    assert model.get_params()["encoder__n_bins"] == 2
    search = GridSearchCV(model, {"encoder__n_bins": [6]}, cv=2, error_score="raise")
    best = search.fit(pd.DataFrame(X), y).best_estimator_
    assert len(best.coef_) == len(model.fit(X, y).coef_) + 4
    with pytest.raises(ValueError, match="Set encoder first"):
        FFMClassifier().set_params(encoder__n_bins=3)
    with pytest.raises(ValueError, match="Invalid parameter 'bins'"):
        model.set_params(encoder__bins=3)


@each_classifier
def test_calibration_and_scorers_with_text_labels(kind):
    X, y = toys.table(kind, 400)
    X, y = pd.DataFrame(X), np.array(["no", "yes"])[y]
    calibrated = CalibratedClassifierCV(quick(kind), cv=3).fit(X, y)
    assert calibrated.score(X, y) > 0.7
    assert calibrated.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.05)
    assert cross_val_score(quick(kind), X, y, cv=3, scoring="roc_auc").min() > 0.7


@each_estimator
@pytest.mark.parametrize("routing", [False, True])
def test_sample_weight_reaches_the_model(kind, routing):
    X, y = toys.matrix(kind)
    weight, scaled = np.linspace(0.1, 3, len(y)), MaxAbsScaler().fit_transform(X)
    name = "sample_weight" if routing else f"{kind.__name__.lower()}__sample_weight"
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(MaxAbsScaler(), quick(kind)).fit(X, y, **{name: weight})
        search = GridSearchCV(quick(kind), {"max_epochs": [3]}, cv=2, error_score="raise")
        search.fit(scaled, y, sample_weight=weight)
    for model in (pipeline[-1], search.best_estimator_):
        toys.assert_same(model, quick(kind).fit(scaled, y, weight))
