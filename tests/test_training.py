"""The training loop: the validation split, early stopping, the linear baseline and the refit."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

import numpy as np
import pytest
import toys
from commands import shell_in, write_csv
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from toys import assert_same, scores

import handfm
from handfm import FMClassifier, FMRegressor, load, metrics
from handfm.encoding import frames
from handfm.solvers.sgd import Sgd

STREAM = "--stream --chunk-rows 70"


def rare_ids(n_rows=3000):
    """Long-tailed ids with strong effects and no interactions. Their w is slow to learn."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, 401)
    ids = rng.choice(400, (8, n_rows), p=shares / shares.sum())
    score = np.take_along_axis(rng.normal(0, 1, (8, 400)), ids, axis=1).sum(axis=0)
    table = {f"{name}_id": column for name, column in zip("abcdefgh", ids, strict=True)}
    return table, rng.random(n_rows) < expit(score - score.mean())


def parts(table, y, n_first):
    first = np.arange(len(y)) < n_first
    return [(frames.take(table, np.flatnonzero(rows)), y[rows]) for rows in (first, ~first)]


@pytest.fixture
def sh(tmp_path, monkeypatch, capsys):
    return shell_in(tmp_path, monkeypatch, capsys)


# The linear baseline.


@toys.each_classifier
def test_where_interactions_only_overfit_the_model_is_the_linear_one(kind, tmp_path):
    (X, y), (X_test, y_test) = parts(*rare_ids(9000), 3000)
    model = kind(random_state=0).fit(X, y)
    rows, test_rows = (model.encoder_.transform(part).tocsr() for part in (X, X_test))
    assert not model.factors_.any()
    by_hand = model.intercept_ + test_rows @ model.coef_
    model.save(tmp_path / "model.npz")
    for one in (model, load(tmp_path / "model.npz").set_params(backend="numpy")):
        np.testing.assert_allclose(scores(one, X_test), by_hand, atol=1e-5)
    theirs = LogisticRegression(C=1 / 3).fit(rows, y).decision_function(test_rows)
    assert metrics.auc(y_test, by_hand) > metrics.auc(y_test, theirs) - 0.002


@pytest.mark.parametrize("seed", range(1, 6))
def test_the_baseline_is_given_time_to_learn_rare_ids(seed):
    train, _ = parts(*rare_ids(9000), 3000)
    assert not FMClassifier(random_state=seed).fit(*train).factors_.any()


@pytest.mark.parametrize("solver", ["sgd", "als"])
@pytest.mark.parametrize("metric", ["log_loss", "auc"])
def test_history_is_that_of_the_model_that_is_kept(metric, solver):
    train, (X, y) = parts(*rare_ids(), 2000)
    settings = {"metric": metric, "solver": solver, "random_state": 0}
    model = FMClassifier(**settings).fit(*train, eval_set=(X, y))
    found = getattr(metrics, metric)(y, model.predict_proba(X))
    assert model.history_[model.best_epoch_ - 1][f"valid_{metric}"] == pytest.approx(found)
    assert not model.factors_.any()
    if solver == "sgd":
        linear = FMClassifier(linear_only=list(X), max_epochs=model.best_epoch_, **settings)
        assert_same(model, linear.fit(*train, eval_set=(X, y)), 1e-5)


@pytest.mark.parametrize("settings", [{"l2_factors": 0.05}, {"fit_linear": False}])
def test_interactions_that_were_asked_for_stay(settings):
    assert FMClassifier(random_state=0, **settings).fit(*rare_ids()).factors_.any()


@toys.each_classifier
def test_the_baseline_can_be_asked_to_learn_interactions(kind, tmp_path):
    X, y = rare_ids()
    model = kind(random_state=0).fit(X, y)
    assert not model.factors_.any()
    model.save(tmp_path / "model.npz", training_state=True)
    paired = (X["a_id"] % 2 == 0) == (X["b_id"] % 2 == 0)
    further = {"warm_start": True, "early_stopping": False, "max_epochs": 10, "l2_factors": 0}
    loaded = load(tmp_path / "model.npz").set_params(**further).fit(X, paired)
    assert_same(model.set_params(**further).fit(X, paired), loaded)
    assert model.score(X, paired) > 0.9


@pytest.mark.parametrize("refit", [True, False])
def test_a_checkpoint_comes_to_the_same_choice(refit, tmp_path):
    X, y = rare_ids()
    save = [lambda model, _: model.save(tmp_path / "run.npz", training_state=True)]
    unbroken = FMClassifier(refit=refit, random_state=0).fit(X, y, callbacks=save)
    assert load(tmp_path / "run.npz").factors_.any() and not unbroken.factors_.any()
    resumed = load(tmp_path / "run.npz").set_params(warm_start=True).fit(X, y)
    assert_same(resumed, unbroken)
    assert resumed.history_ == unbroken.history_


def test_a_continued_model_is_never_traded_for_a_new_linear_one():
    first, second = parts(*rare_ids(), 10)
    model = toys.quick(FMClassifier).fit(*first)
    model.set_params(warm_start=True, early_stopping=True, max_epochs=100).fit(*second)
    assert model.factors_.any()


# The refit.


@pytest.mark.quick
@toys.each_classifier
def test_early_stopping_ends_on_all_the_rows(kind):
    table, y = toys.table(kind)
    settings = {"learning_rate": 0.1, "l2_linear": 0.01, "l2_factors": 0.02, "random_state": 0}
    stopped = kind(**settings).fit(table, y)
    direct = toys.quick(kind, max_epochs=stopped.best_epoch_, **settings).fit(table, y)
    assert len(stopped.history_) > stopped.best_epoch_
    is_other = np.char.endswith(stopped.encoder_.get_feature_names_out().astype(str), "<other>")
    direct.intercept_ = stopped.intercept_  # only these are calibrated
    direct.coef_[is_other] = stopped.coef_[is_other]
    assert_same(stopped, direct)


@pytest.mark.parametrize("learning_rate", ["auto", 0.1])
@pytest.mark.parametrize("loss", ["logistic", "squared", "poisson"])
def test_with_any_seed_the_mean_prediction_is_the_mean_target(loss, learning_rate):
    X, _, truth = handfm.datasets.make_fm(3000, n_fields=12, n_levels=5, random_state=0)
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(truth.scores / truth.scores.std() / 2 - 2))
    y, weight = (y > 0 if loss == "logistic" else y), rng.integers(1, 4, len(y))
    for seed in range(4):
        model = FMClassifier() if loss == "logistic" else FMRegressor(loss=loss)
        model.set_params(learning_rate=learning_rate, random_state=seed).fit(X, y, weight)
        predicted = model.predict_proba(X)[:, 1] if loss == "logistic" else model.predict(X)
        assert weight @ predicted == pytest.approx(weight @ y, rel=0.005)


def test_calibration_leaves_a_bias_that_is_not_to_be_fitted():
    model = FMClassifier(fit_intercept=False, random_state=0)
    assert model.fit(*toys.table(FMClassifier)).intercept_ == 0


# The validation split.


@pytest.mark.parametrize("kind", [FMClassifier, FMRegressor])
@pytest.mark.parametrize("refit", [True, False])
def test_the_last_rows_are_held_out_as_an_eval_set_would_be(kind, refit):
    X, y = toys.matrix(kind, 200)
    own = kind(hold_out="last", validation_fraction=0.25, refit=refit, random_state=0).fit(X, y)
    given = kind(refit=refit, random_state=0).fit(X[:150], y[:150], eval_set=(X[150:], y[150:]))
    assert own.history_ == given.history_
    assert_same(own, given)


@pytest.mark.parametrize("stream", ["", STREAM])
def test_so_they_are_in_a_file(sh, stream):
    X, y = toys.matrix(FMClassifier, 300)
    handfm.write_libsvm("log.svm", X, y)
    handfm.write_libsvm("first.svm", X[:240], y[:240])
    handfm.write_libsvm("last.svm", X[240:], y[240:])
    settings = "--no-shuffle --seed 0 -q"
    sh(f"train log.svm --hold-out last {settings} {stream} -o own.npz")
    sh(f"train first.svm --valid last.svm --refit {settings} {stream} -o given.npz")
    expected = FMClassifier(hold_out="last", shuffle=False, random_state=0).fit(X, y)
    for name in ("own.npz", "given.npz"):
        assert_same(load(name), expected, 1e-5)


@pytest.mark.parametrize("stream", ["", STREAM])
def test_a_refit_learns_categories_that_only_the_validation_rows_have(sh, stream):
    X, y = toys.table(FMClassifier, 300)
    X["shop"][260:], y[260:] = "z", 1
    for name, (table, target) in zip(("first", "last"), parts(X, y, 200), strict=True):
        write_csv(f"{name}.csv", table | {"y": target})
    lifts = []
    for refit in ("--refit", ""):
        sh(f"train first.csv --target y --valid last.csv {refit} {stream} --seed 0 -q -o m.npz")
        new, unknown = ({"city": ["Łódź"], "shop": [shop], "price": [50]} for shop in "z?")
        lifts.append(float(np.diff([scores(load("m.npz"), row)[0] for row in (unknown, new)])[0]))
    assert lifts[0] > 0.5 and lifts[1] == 0


@pytest.mark.parametrize("stream", ["", "--stream"])
def test_last_rows_of_one_class_are_refused(sh, stream):
    X, y = toys.matrix(FMClassifier)
    handfm.write_libsvm("sorted.svm", X, np.sort(y))
    message = sh.refusal(f"train sorted.svm --hold-out last {stream} -q -o m.npz")
    assert "last 24 rows are all of one class" in message and "--hold-out random" in message


def test_a_refit_never_throws_a_continued_model_away():
    X, y = toys.matrix(FMClassifier)
    model = FMClassifier(refit=True, warm_start=True, random_state=0).fit(X, y)
    before = scores(model, X)
    with pytest.raises(ValueError, match="trains again from the beginning"):
        model.fit(X, y)
    assert np.array_equal(scores(model, X), before)


# What the loop shows, and to whom.


@pytest.mark.parametrize("data", [rare_ids, lambda: toys.table(FMClassifier, 2000)])
def test_passes_has_every_pass_and_survives_saving(data, monkeypatch, tmp_path):
    made, epoch = [], Sgd.epoch
    monkeypatch.setattr(Sgd, "epoch", lambda *args: made.append(epoch(*args)) or dict(made[-1]))
    model = handfm.AFMClassifier(pretrain_epochs=2, random_state=0).fit(*data())
    assert [r["train_log_loss"] for r in model.passes_] == [r["train_log_loss"] for r in made]
    stages = [(stage, list(own)) for stage, own in groupby(model.passes_, lambda r: r["stage"])]
    expected = ["pretraining", "training", "linear baseline", "pretraining", "refit", "decay"]
    if is_linear := not model.factors_.any():
        del expected[3]
    assert [stage for stage, _ in stages] == expected and is_linear == (data is rare_ids)
    assert len(stages[-2][1]) == model.best_epoch_
    stage, records = stages[1 + is_linear]
    assert [{"stage": stage} | record for record in model.history_] == records
    model.save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").passes_ == model.passes_


@toys.each_estimator
def test_the_best_epoch_has_the_lowest_validation_error(kind):
    model = kind(random_state=0).fit(*toys.table(kind))
    errors = [list(r.values())[-1] for r in model.passes_ if len(r) == 4]
    assert list(model.history_[model.best_epoch_ - 1].values())[-1] == min(errors)


def test_other_threads_see_the_old_model_until_the_fit_has_ended():
    (X, y), answers = toys.table(FMClassifier), []
    model = FMClassifier(random_state=0).fit(X, y)
    before = scores(model, X)

    def compare(in_training, _):
        with ThreadPoolExecutor(1) as pool:
            elsewhere = pool.submit(scores, model, X).result()
        answers.append([np.array_equal(s, before) for s in (elsewhere, scores(in_training, X))])

    model.fit(X, 1 - y, callbacks=[compare])
    assert answers and all(answer == [True, False] for answer in answers)


def test_a_callback_can_change_the_learning_rate():
    X, y = toys.matrix(FMClassifier)
    stop = [lambda model, _: model.set_params(learning_rate=1e-12)]
    frozen = toys.exact(FMClassifier, max_epochs=4).fit(X, y, callbacks=stop)
    assert_same(frozen, toys.exact(FMClassifier, max_epochs=1).fit(X, y), 1e-9)


@pytest.mark.parametrize("stops_early", [True, False])
@pytest.mark.parametrize("case", ["interactions", "baseline", "own model"])
def test_ctrl_c_during_the_refit_leaves_the_model_from_before_it(case, stops_early, monkeypatch):
    def interrupt(solver, progress):
        if solver.validation_set is None and solver.weights.epochs == 1:
            raise KeyboardInterrupt
        return epoch(solver, progress)

    train, valid = parts(*rare_ids() if case == "baseline" else toys.table(FMRegressor, 3000), 2000)
    make = FMClassifier if case == "baseline" else FMRegressor
    if case == "own model":
        make = partial(handfm.Regressor, model=handfm.reference.fm)
    encoder, epoch = handfm.Encoder().fit(train[0]), Sgd.epoch
    settings = {"early_stopping": stops_early, "max_epochs": 12, "random_state": 0}
    expected = make(encoder=encoder, **settings).fit(*train, eval_set=valid)
    model = make(encoder=encoder, refit=True, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Sgd, "epoch", interrupt)
        model.fit(*train, eval_set=valid)
    np.testing.assert_array_equal(scores(model, valid[0]), scores(expected, valid[0]))
    assert model.partial_fit(*valid).history_[:-1] == expected.history_


def test_a_callback_may_fit_another_model_whose_callback_uses_the_first():
    (X, y), seen = toys.matrix(FMClassifier), []

    def outer(model, _):
        inner = [lambda *_: seen.append(len(model.history_))]
        toys.quick(FMClassifier, max_epochs=1).fit(X, y, callbacks=inner)

    toys.quick(FMClassifier).fit(X, y, callbacks=[outer])
    assert seen == [1, 2, 3]


def test_an_error_in_a_resumed_refit_leaves_the_checkpoint_as_it_was(monkeypatch, tmp_path):
    X, y = toys.table(FMClassifier, 2000)
    save = [
        lambda m, r: m.save(tmp_path / "m.npz", training_state=True) if r["epoch"] == 2 else None
    ]
    whole = FMClassifier(random_state=0).fit(X, y, callbacks=save)
    resumed = load(tmp_path / "m.npz").set_params(warm_start=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Sgd, "calibrate_intercept", lambda _: 1 / 0)
        resumed.fit(X, y)
    assert_same(resumed.fit(X, y), whole)


@pytest.mark.parametrize("name", ["fm", "ffm", "afm"])
def test_estimators_initialize_through_the_reference(name, monkeypatch):
    module, kind = getattr(handfm.reference, name), getattr(handfm, f"{name.upper()}Classifier")
    X, y = toys.matrix(kind)
    still = {"optimizer": "sgd", "learning_rate": 1e-30}
    usual, start = toys.arrays(toys.exact(kind, **still).fit(X, y)), module.start
    monkeypatch.setattr(module, "start", lambda *a: {n: 2 * v for n, v in start(*a).items()})
    doubled = toys.arrays(toys.exact(kind, **still).fit(X, y))
    for block in usual.keys() - {"w0", "w"}:
        assert usual[block].all()
        np.testing.assert_allclose(doubled[block], 2 * usual[block])
