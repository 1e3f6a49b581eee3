"""ALS and Gibbs sampling through the estimators: a sampled model is a whole model."""

import pickle

import numpy as np
import pytest
from commands import shell_in
from scipy import sparse, special
from toys import arrays, as_rows, assert_same, matrix, scores, table, textbook

import handfm
from handfm import FFMClassifier, FFMRegressor, FMClassifier, FMRegressor, metrics, plots
from handfm.solvers import sweeps
from handfm.solvers.priors import ColumnPriors

each_kind = pytest.mark.parametrize(
    "kind", [FMClassifier, FMRegressor, FFMClassifier, FFMRegressor]
)
two_kinds = pytest.mark.parametrize("kind", [FMClassifier, FFMRegressor])
each_solver = pytest.mark.parametrize("solver", ["als", "gibbs"])


def sampler(kind=FMRegressor, **settings):
    """One shape and one type wherever it can be, since each is compiled."""
    fixed = {"solver": "gibbs", "n_factors": 3, "dtype": "float64", "max_epochs": 12}
    return kind(**fixed | {"random_state": 0} | settings)


def three_columns(kind, **how):
    X, y = matrix(kind, **how)
    return X[:, :3], y


def ratings(n=4000):
    """Planted, with noise 0.5. User 0 is the commonest, and the last are rare."""
    rng = np.random.default_rng(0)
    user, film = (200 * rng.random(n) ** 3).astype(int), rng.integers(0, 30, n)
    U, V, bias = rng.normal(0, 0.8, (200, 2)), rng.normal(0, 0.8, (30, 2)), rng.normal(0, 0.5, 200)
    y = 3 + bias[user] + np.sum(U[user] * V[film], axis=1) + rng.normal(0, 0.5, n)
    return {
        "user": np.char.add("u", user.astype(str)),
        "film": np.char.add("f", film.astype(str)),
    }, y


def part(columns, chosen):
    return {name: values[chosen] for name, values in columns.items()}


@each_kind
@each_solver
def test_both_backends_follow_one_chain(kind, solver):
    X, y = table(kind, 60)
    fits = (sampler(kind, solver=solver, max_epochs=3, backend=b) for b in ("numba", "numpy"))
    assert_same(*(model.fit(X, y) for model in fits), 1e-7)


@each_kind
def test_predictions_arrays_and_explanations_come_from_the_same_draws(kind):
    X, y = three_columns(kind)
    model = sampler(kind, n_draws=5).fit(X, y)
    each = model.predict_draws(X)
    wanted = np.array([textbook(arrays(model), x) for x in X])
    assert each.shape == (5, len(X)) and model.factors_.shape[-1] == 5 * 3
    np.testing.assert_allclose([row.score for row in model.explain(X)], wanted, atol=1e-9)
    if hasattr(model, "classes_"):
        np.testing.assert_allclose(special.ndtri(each).mean(axis=0), wanted, atol=1e-6)
        np.testing.assert_allclose(model.predict_proba(X)[:, 1], each.mean(axis=0))
        np.testing.assert_allclose(special.expit(scores(model, X)), each.mean(axis=0))
        assert np.array_equal(model.predict(X), each.mean(axis=0) > 0.5)
    else:
        np.testing.assert_allclose(each.mean(axis=0), wanted)
        np.testing.assert_allclose(model.predict(X), wanted)
    with pytest.raises(ValueError, match="can't be set"):
        model.coef_ = model.coef_ * 2
    with pytest.raises(ValueError, match="read-only"):
        model.factors_[0] = 0


@two_kinds
def test_the_draws_are_saved_and_pickled_and_the_chain_goes_on(kind, tmp_path):
    (X, y), (new, _) = table(kind), table(kind, seed=1)
    model, longer = sampler(kind).fit(X, y), sampler(kind, max_epochs=24).fit(X, y)
    model.save(tmp_path / "model.npz")
    assert "V" not in np.load(tmp_path / "model.npz")
    for copy in (handfm.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_draws(new), model.predict_draws(new))
        if kind is FFMRegressor:
            assert np.array_equal(*(m.predict(new, return_std=True) for m in (copy, model)))
        assert_same(copy.set_params(warm_start=True).fit(X, y), longer)


@pytest.mark.parametrize("n_draws", ["auto", 1, 4])
def test_sampling_in_pieces_gives_the_same_chain(n_draws):
    X, y = table(FMRegressor)
    pieces = sampler(warm_start=True, n_draws=n_draws)
    for n_sweeps in (1, 7, 2, 20):
        assert pieces.set_params(max_epochs=n_sweeps).fit(X, y).factors_.any()
    whole = sampler(max_epochs=30, n_draws=n_draws).fit(X, y)
    assert_same(pieces, whole)
    assert pieces.history_ == whole.history_
    assert len(whole.predict_draws(X)) == {"auto": 29}.get(n_draws, n_draws)


@two_kinds
def test_more_rows_or_other_pairs_begin_a_new_chain(kind):
    X, y = table(kind)
    model = sampler(kind, warm_start=True, max_epochs=5).fit(X, y)
    X, y = {name: np.tile(column, 2) for name, column in X.items()}, np.tile(y, 2)
    X["shop"][len(y) // 2 :] = "z"
    assert len(model.fit(X, y).predict_draws(X)) == 5 and len(model.history_) == 10
    assert len(model.set_params(linear_only=["city"]).fit(X, y).predict_draws(X)) == 5
    assert not any("city" in pair.first + pair.second for pair in model.explain(X)[0].pairs)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_sweep_that_is_cut_short_spoils_nothing(error, monkeypatch):
    X, y = table(FMRegressor)
    model, run, calls = sampler(max_epochs=4, warm_start=True).fit(X, y), sweeps.Sweeps.run, []

    def cut_short(*args):
        calls.append(e := run(*args))
        if len(calls) == 3:
            raise error
        return e

    monkeypatch.setattr(sweeps.Sweeps, "run", cut_short)
    with pytest.raises(error):
        model.fit(X, y)
    done = 6 if error is KeyboardInterrupt else 4  # any other error undoes the whole call
    assert_same(model, sampler(max_epochs=done).fit(X, y))
    assert_same(model.fit(X, y), sampler(max_epochs=done + 4).fit(X, y))


def test_a_checkpoint_finishes_its_run(tmp_path):
    (X, y), path = table(FMRegressor), tmp_path / "run.npz"
    save = [lambda model, record: record["epoch"] == 5 and model.save(path, training_state=True)]
    whole = sampler().fit(X, y, callbacks=save)
    assert_same(handfm.load(path).set_params(warm_start=True).fit(X, y), whole)


@two_kinds
def test_an_eval_set_is_only_watched_and_by_the_kept_draws(kind, capsys):
    (X, y), (new, truth) = table(kind), table(kind, seed=1)
    model = sampler(kind, n_draws=4, verbose=True).fit(X, y, eval_set=(new, truth))
    assert_same(model, sampler(kind, n_draws=4).fit(X, y))
    if kind is FMClassifier:
        name, wanted = "valid_log_loss", metrics.log_loss(truth, model.predict_proba(new))
    else:
        name, wanted = "valid_rmse", metrics.rmse(truth, model.predict(new))
    assert model.history_[-1][name] == pytest.approx(wanted)
    assert "epoch 12/12" in capsys.readouterr().err
    each, together, kept = plots.chain(model).lines
    assert len(each.get_xdata()) == 12 and together.get_ydata()[-1] == pytest.approx(wanted)
    assert list(kept.get_xdata()) == [draw.sweep for draw in model._fitted.weights.draws]


def test_intervals_cover_and_widen_for_rare_and_new_users():
    X, y = ratings()
    train, test = part(X, slice(1000, None)), part(X, slice(1000))
    model = sampler(max_epochs=100, encoder=handfm.Encoder(min_count=1)).fit(train, y[1000:])
    mean, std = model.predict(test, return_std=True)
    assert 0.87 < np.mean(np.abs(y[:1000] - mean) < 1.645 * std) < 0.93
    error = metrics.rmse(y[:1000], mean)
    assert error < 0.62 < min(metrics.rmse(y[:1000], d) for d in model.predict_draws(test))
    number = np.char.lstrip(test["user"], "u").astype(int)
    new = model.predict(test | {"user": np.full(1000, "new")}, return_std=True)[1]
    assert 0.5 < std[number < 10].mean() < 0.9 * std[number > 100].mean() < 0.7 * new.mean()


@two_kinds
def test_each_sweep_of_als_lowers_the_loss(kind):
    X, y = table(kind)
    model = sampler(kind, solver="als", l2_linear=0, l2_factors=0, early_stopping=False).fit(X, y)
    losses = [list(record.values())[1] for record in model.history_]
    assert np.all(np.diff(losses) < 1e-6) and losses[-1] < 0.97 * losses[0]


def test_als_without_pairs_is_weighted_least_squares():
    X, y = matrix(FMRegressor)
    weight = np.random.default_rng(0).uniform(0.1, 5, len(y))
    settings = {"linear_only": range(5), "l2_linear": 0, "early_stopping": False, "max_epochs": 30}
    model = sampler(solver="als", **settings).fit(X, y, weight)
    root = np.sqrt(weight)
    wanted = np.linalg.lstsq(root[:, None] * np.c_[np.ones(len(y)), X], root * y)[0]
    np.testing.assert_allclose([model.intercept_, *model.coef_], wanted, atol=1e-5)


def test_sample_weights_pull_the_draws_whatever_their_unit():
    X, y = three_columns(FMRegressor, n_rows=300)
    X, y, weight = np.vstack([X, X]), np.r_[y, y + 1], np.repeat([1.0, 3.0], len(y))
    model = sampler(max_epochs=40).fit(X, y, weight)
    assert np.mean(model.predict(X)) - np.mean(y[:300]) == pytest.approx(0.75, abs=0.03)
    # A power of two, since a long chain magnifies any rounding.
    assert_same(model, sampler(max_epochs=40).fit(X, y, 1024 * weight))


@each_solver
@pytest.mark.parametrize("share", [0.3, 0.03])
def test_probabilities_are_calibrated(solver, share):
    X, y = ratings()
    y = y > np.quantile(y, 1 - share)
    model = sampler(FMClassifier, solver=solver, max_epochs=60)
    p = model.fit(part(X, slice(2000)), y[:2000]).predict_proba(part(X, slice(2000, None)))[:, 1]
    assert p.mean() == pytest.approx(share, rel=0.1 if share > 0.1 else 0.3)
    assert metrics.auc(y[2000:], p) > 0.75


@each_solver
@pytest.mark.parametrize("kind", [FMClassifier, FMRegressor])
def test_values_in_the_thousands_give_the_model_that_small_ones_do(kind, solver):
    X, y = three_columns(kind)
    X = np.sign(X) + X
    settings = {"solver": solver, "dtype": "float32", "n_factors": 16, "early_stopping": False}
    small, large = sampler(kind, **settings), sampler(kind, **settings)
    unit = 1 if kind is FMClassifier else 1e4
    wanted = scores(small.fit(X, y), X)
    np.testing.assert_allclose(
        scores(large.fit(X * 5000, y * unit), X * 5000) / unit, wanted, 0, 0.02
    )


def test_scores_far_in_the_tail_give_probabilities_and_overflow_is_an_error():
    X, _ = three_columns(FMClassifier)
    model = sampler(FMClassifier, max_epochs=40).fit(X, X[:, 0] > 0)
    far = np.array([[1e4, 0, 0], [-1e4, 0, 0]])
    np.testing.assert_allclose(model.predict_proba(far), [[0, 1], [1, 0]], atol=1e-200)
    for method in (model.predict_proba, model.predict_draws, model.decision_function):
        with pytest.raises(ValueError, match="overflows"):
            method(np.full((1, 3), 1e200))


@two_kinds
@each_solver
def test_an_empty_column_one_level_and_empty_rows_are_harmless(kind, solver):
    X, y = matrix(kind)
    X[:, 3], X[:, 4], X[:5] = 0, 1, 0
    model = sampler(kind, solver=solver, max_epochs=30).fit(rows := as_rows(X), y)
    assert model.coef_[3] == 0 and not model.factors_[3].any()
    assert model.score(rows, y) > 0.6


@each_solver
def test_one_row_a_constant_target_and_no_linear_term(solver):
    X, y = three_columns(FMRegressor)
    # One row leaves a posterior with long tails, so there only the typical seed must be close.
    for n, over_seeds, tolerance in ((1, np.median, 0.05), (50, np.max, 0.01)):
        data = sparse.csr_matrix(X[:n]), np.full(n, 7.0)
        models = (sampler(solver=solver, random_state=seed).fit(*data) for seed in range(21))
        assert over_seeds([np.abs(model.predict(X) - 7).max() for model in models]) < tolerance
    model = sampler(solver=solver, fit_intercept=False, fit_linear=False).fit(X, y)
    assert model.intercept_ == 0 and not model.coef_.any() and model.factors_.any()


STEPS = [{"optimizer": "adam"}, {"learning_rate": 0.1}, {"shuffle": False}, {"n_jobs": 2}]
PRIORS = [{"l2_linear": 0.1}, {"l2_factors": 0}, {"init_std": 0.1}]
STOPPING = [{"patience": 2}, {"refit": True}, {"validation_fraction": 0.1}, {"hold_out": "last"}]
REFUSED = [("gibbs", given) for given in [*STEPS, *PRIORS, *STOPPING, {"n_draws": 13}]]
REFUSED += [("als", given) for given in [*STEPS, {"n_draws": 2}]] + [("sgd", {"n_draws": 2})]


@pytest.mark.parametrize(("solver", "given"), REFUSED, ids=str)
def test_a_setting_that_a_solver_cannot_honour_is_refused(solver, given):
    with pytest.raises(ValueError, match=f"^{next(iter(given))}="):
        sampler(FMClassifier, solver=solver, **given).fit(*matrix(FMClassifier))


@each_solver
def test_what_has_no_closed_form_is_refused_with_the_cure(solver):
    X, y = matrix(FMClassifier)
    twice = handfm.Rows([0, 2, 5], [0, 1, 0, 1, 1], [1.0] * 5, [0, 1, 0, 1, 2])
    own = sampler(handfm.Regressor, model=handfm.reference.fm)
    attempts = {
        "linear in each parameter": (sampler(handfm.AFMRegressor), "fit", X, y),
        "of your own": (own, "fit", X, y),
        "poisson": (sampler(loss="poisson"), "fit", X, y),
        "all the rows at once": (sampler(), "partial_fit", X, y),
        "Feature 1 is in fields 1 and 2": (sampler(FFMRegressor), "fit", twice, [1, 2]),
    }
    for cause, (model, method, *args) in attempts.items():
        with pytest.raises(ValueError, match=f"{cause}.*solver='sgd'"):
            getattr(model.set_params(solver=solver), method)(*args)
        assert not model.__sklearn_is_fitted__()


def test_draws_and_single_models_do_not_pass_for_each_other(tmp_path):
    X, y = three_columns(FMClassifier)
    single, sampled = sampler(solver="als").fit(X, y), sampler().fit(X, y)
    for ask in (single.predict_draws, lambda X: single.predict(X, return_std=True)):
        with pytest.raises(ValueError, match="needs draws.*solver='gibbs'"):
            ask(X)
    for model, other in ((single, "gibbs"), (sampled, "sgd")):
        with pytest.raises(ValueError, match="solver can't change"):
            model.set_params(solver=other, warm_start=True).fit(X, y)
    pairs_only = sampler(FFMClassifier, fit_intercept=False, fit_linear=False).fit(X, y)
    with pytest.raises(ValueError, match="can't hold draws"):
        handfm.save_libffm_model(tmp_path / "model", pairs_only)


def test_draws_that_would_not_fit_are_refused_before_the_first_sweep(monkeypatch):
    monkeypatch.delattr(sweeps.Sweeps, "run")
    with pytest.raises(MemoryError, match=r"1,000,000,000,000 draws.*Reduce n_draws"):
        sampler(max_epochs=10**12, n_draws=10**12).fit(*matrix(FMRegressor))


def test_the_command_line_samples_and_measures_the_mean_probability(tmp_path, monkeypatch, capsys):
    shell = shell_in(tmp_path, monkeypatch, capsys)
    train = "train sales.csv --target bought -o model.npz -q -k 3 --dtype float64 --solver gibbs"
    shell(train, "--epochs", 9, "--n-draws", 4)
    p = shell("predict model.npz sales.csv --n-jobs 2").numbers()
    truth = np.loadtxt("sales.csv", str, delimiter=",", skiprows=1, encoding="utf-8")[:, -1]
    figures = shell("evaluate model.npz sales.csv").figures()
    assert figures["log_loss"] == pytest.approx(metrics.log_loss(truth == "yes", p), rel=1e-5)
    assert handfm.load("model.npz").factors_.shape[1] == 12
    assert "Leave out --stream" in shell.refusal(train, "--stream")
    assert "error: --learning-rate" in shell.refusal(train, "--learning-rate", 0.1)


@two_kinds
def test_a_chain_begins_with_every_block_at_the_scale_of_its_prior(kind, monkeypatch):
    """From a block of zeros, the first prior is so narrow that the chain is slow to leave it."""
    draw, spreads = ColumnPriors.draw, {}

    def recording(priors, rng, name, theta, into):
        units = priors.scaled(name, np.ones(theta.shape))
        units[counts < 30] = 0  # rare features begin with a wider w, and a narrower V
        spreads.setdefault(name, np.std(theta[units > 0] / units[units > 0]))
        draw(priors, rng, name, theta, into)

    monkeypatch.setattr(ColumnPriors, "draw", recording)
    columns, y = ratings()
    counts = np.bincount(handfm.Encoder().fit_transform(columns).indices)
    sampler(kind, max_epochs=1).fit(columns, y > 3 if kind is FMClassifier else y)
    assert spreads == pytest.approx({"w": 1, "V": 1}, abs=0.2)
