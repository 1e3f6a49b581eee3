"""The sampler draws from the right distribution, and these tests notice when it does not."""

import numpy as np
import pytest
from scipy import stats

import handfm
from handfm.reference import gibbs, pad
from handfm.reference.coordinates import Prior
from handfm.solvers import gibbs as solver_module
from handfm.solvers import priors, sweeps
from handfm.solvers.gibbs import Gibbs

MOST_Z = 3.5  # of twenty statistics, a right sampler goes past this with one seed in a hundred
SETTINGS = {"solver": "gibbs", "n_factors": 3, "dtype": "float64", "random_state": 0}


def exact_posterior(Z, y):
    """The mean and variance of each level's score, and the noise's variance, with no pairs.

    Given the two precisions everything is normal, and a grid sums over those.
    """
    grid, shared = np.geomspace(1e-3, 1e2, 60), np.ones((Z.shape[1],) * 2)
    log_prior = stats.gamma(0.5, scale=2).logpdf(grid) + np.log(grid)  # the grid is even in logs
    logs, moments = [], []
    for alpha, log_alpha in zip(grid, log_prior, strict=True):
        for penalty, log_penalty in zip(grid, log_prior, strict=True):
            levels = priors.LINEAR_SHARE / penalty * (np.eye(len(shared)) + shared)
            K = y.var() * (solver_module.BIAS_STD**2 * shared + levels)
            C, centred = Z @ K @ Z.T + y.var() / alpha * np.eye(len(y)), y - y.mean()
            inverse = np.linalg.inv(C)
            fit = np.linalg.slogdet(C)[1] + centred @ inverse @ centred
            logs.append(log_alpha + log_penalty - fit / 2)
            gain = K @ Z.T @ inverse
            mean, variance = y.mean() + gain @ centred, np.diag(K - gain @ Z @ K)
            moments.append([mean, variance + mean**2, np.full(len(mean), y.var() / alpha)])
    mean, square, noise = np.average(moments, 0, np.exp(np.array(logs) - max(logs)))
    return mean, square - mean**2, noise


def test_without_pairs_the_draws_have_the_exact_posterior():
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(5), [1, 2, 4, 6, 9])
    Z, y = np.eye(5)[level], 50 + 3 * rng.normal(size=5)[level] + 2 * rng.normal(size=len(level))
    mean, variance, noise = exact_posterior(Z, y)

    model = handfm.FMRegressor(**SETTINGS, max_epochs=1600, n_draws=1500).fit(Z, y)
    model.set_params(backend="numpy")  # quicker than setting up a kernel for each draw
    draws, (_, std) = model.predict_draws(np.eye(5)), model.predict(np.eye(5), return_std=True)
    assert np.abs((draws.mean(axis=0) - mean) / np.sqrt(variance)).max() < 0.1
    np.testing.assert_allclose(draws.var(axis=0), variance, rtol=0.15)
    np.testing.assert_allclose(std, np.sqrt(variance + noise), rtol=0.03)


def geweke(kind, monkeypatch, n_chains=250):
    """The largest z-score between two ways of drawing parameters and targets together.

    One draws the parameters from the prior. The other takes turns at a sweep and at new targets,
    which has the same distribution only if every conditional is right (Geweke's test). Many short
    chains, each begun from the prior, are independent, so their standard error can be trusted.
    """
    monkeypatch.setattr(gibbs, "SHAPE", 4.0)  # lighter tails, so that means settle sooner
    monkeypatch.setattr(gibbs, "RATE", 1.0)
    monkeypatch.setattr(solver_module, "BIAS_STD", 0.5)
    monkeypatch.setattr(priors, "INTERACTION_SHARE", 20.0)
    solvers = []
    monkeypatch.setattr(Gibbs, "finish", lambda solver, _: solvers.append(solver))
    j, f = [0, 2, 0, 1, 3, 1, 2], [0, 1, 0, 0, 1, 0, 1]
    X = handfm.Rows([0, 2, 5, 7], j, [1.0] * 7, f, n_fields=3)
    has_classes = kind is handfm.FMClassifier
    kind(**SETTINGS, max_epochs=1).fit(X, [-1, 1, 1])
    (solver,), rng, batch = solvers, np.random.default_rng(1), pad(X)
    params, scales, units = solver.weights.params, solver.weights.scales, solver.priors._units

    def targets(params, noise_std):
        scores = solver.weights.model.reference.forward(params, batch)[0]
        y = rng.normal(scores, noise_std)
        w, V = params["w"], params["V"][:, 0] if params["V"].ndim == 3 else params["V"]
        values = [params["w0"], w[0], w[0] - w[1], V[0, 0], V[2, 1] - V[3, 1], *scores, y[0]]
        squashed = np.tanh([*values, np.log(noise_std), 1])
        return np.sign(y) if has_classes else y, [*squashed, *squashed**2]

    def from_prior():
        drawn = {"w0": rng.normal(0 if has_classes else scales.mean, 0.5 * scales.target)}
        for name, unit in units.items():
            std = rng.gamma(4.0, size=(2, *unit.shape[1:])) ** -0.5  # of each of the two columns
            drawn[name] = unit * rng.normal(rng.normal(0, std)[[0, 0, 1, 1]], std[[0, 0, 1, 1]])
        return drawn, 1.0 if has_classes else scales.target * rng.gamma(4.0) ** -0.5

    def short_chain():
        drawn, noise_std = from_prior()
        for name, theta in drawn.items():
            params[name][...] = theta
        y = targets(params, noise_std)[0]
        for _ in range(8):
            y, statistics = targets(params, solver.sweep(rng, y)[1])
            yield statistics

    direct = np.array([targets(*from_prior())[1] for _ in range(8 * n_chains)])
    swept = np.array([np.mean(list(short_chain()), axis=0) for _ in range(n_chains)])
    error = np.sqrt(swept.var(axis=0) / len(swept) + direct.var(axis=0) / len(direct) + 1e-12)
    return np.max(np.abs(swept.mean(axis=0) - direct.mean(axis=0)) / error)


@pytest.mark.parametrize("kind", [handfm.FMClassifier, handfm.FFMRegressor])
def test_a_sweep_keeps_the_joint_distribution(kind, monkeypatch):
    assert geweke(kind, monkeypatch) < MOST_Z


def test_a_planted_wrong_variance_of_the_factors_fails(monkeypatch):
    run = sweeps.Sweeps.run

    def too_wide(sweeps, *args):
        sweeps.noise["V"] *= 1.25
        return run(sweeps, *args)

    monkeypatch.setattr(sweeps.Sweeps, "run", too_wide)
    assert geweke(handfm.FFMRegressor, monkeypatch) > MOST_Z


def test_a_planted_prior_whose_mean_is_never_drawn_fails(monkeypatch):
    right = gibbs.draw_prior

    def at_the_centre(rng, theta):
        return Prior(theta.sum(axis=0) / (len(theta) + 1), right(rng, theta).variance)

    monkeypatch.setattr(gibbs, "draw_prior", at_the_centre)
    assert geweke(handfm.FMClassifier, monkeypatch) > MOST_Z
