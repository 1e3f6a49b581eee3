"""The coordinate step at its three levels: Bayes' rule, NumPy, and the kernel."""

import numpy as np
import pytest
from scipy import stats

from handfm import Rows
from handfm.data.layout import aligned_copy
from handfm.kernels import coordinates as kernel
from handfm.reference import coordinates, ffm, fm, gibbs, pad
from handfm.reference.coordinates import Prior

each_model = pytest.mark.parametrize("model", [fm, ffm], ids=["fm", "ffm"])
BLOCKS = ("w", "V")


def problem(model, k, n_rows, longest=6, seed=0):
    """Ragged rows, some empty. Features change field from row to row, and the last has no row."""
    rng, (D, F) = np.random.default_rng(seed), (7, 3)
    has = rng.random((n_rows, D - 1)) < 0.4
    i, j = np.nonzero(has & (has.cumsum(axis=1) <= longest))
    starts, fields = np.searchsorted(i, np.arange(n_rows + 1)), rng.integers(0, F, len(j))
    rows = Rows(starts, j, rng.normal(size=len(j)), fields, n_features=D, n_fields=F)
    shapes = {"w": (D,), "V": (D, F, k) if model is ffm else (D, k)}

    def blocks(draw):
        return {name: aligned_copy(draw(shape)) for name, shape in shapes.items()}

    params, noise, means = (blocks(rng.standard_normal) for _ in range(3))
    variances = blocks(lambda shape: rng.uniform(0.1, 2, shape))
    priors = {name: Prior(means[name], variances[name]) for name in BLOCKS}
    y, precision = rng.normal(size=n_rows), rng.uniform(0.2, 3, n_rows)
    return rows, params | {"w0": np.array(0.3)}, y, precision, priors, noise


@each_model
def test_sweep_draws_each_parameter_from_its_conditional_posterior(model):
    rows, params, y, precision, priors, noise = problem(model, k=2, n_rows=12)
    batch, wanted = pad(rows), {name: theta.copy() for name, theta in params.items()}
    for j in range(rows.n_features):
        for name in BLOCKS:
            for at in ((j, *c) for c in np.ndindex(params[name].shape[1:])):
                prior = Prior(*(array[at] for array in priors[name]))
                given = model, wanted, name, at, batch, y, precision, prior
                mean, variance = coordinates.conditional_by_loops(*given)
                wanted[name][at] = mean + np.sqrt(variance) * noise[name][at]

    e = y - model.forward(params, batch)[0]
    coordinates.sweep(model, params, batch, e, precision, priors, noise)
    for name in BLOCKS:
        np.testing.assert_allclose(params[name], wanted[name], atol=1e-9)
    np.testing.assert_allclose(e, y - model.forward(params, batch)[0], atol=1e-9)


# FM at k=3 is part of a line, and FFM's 3 × 7 numbers cross from one line into the next.
@pytest.mark.parametrize(("model", "k"), [(fm, 1), (fm, 3), (ffm, 7)], ids=["k=1", "fm", "ffm"])
@pytest.mark.parametrize("n_rows", [1, 30, 9 * kernel.TILE])
@pytest.mark.quick
@pytest.mark.parametrize("longest", [2, 6])
def test_sweep_kernel_matches_the_reference(model, k, n_rows, longest, monkeypatch):
    monkeypatch.setattr(kernel, "WORK_PER_CALL", 200)  # so that a sweep takes several calls
    rows, params, y, precision, priors, noise = problem(model, k, n_rows, longest)
    priors["V"].variance[2], priors["w"].variance[3] = 0, 0
    batch, wanted = pad(rows), {name: theta.copy() for name, theta in params.items()}
    e = y - model.forward(params, batch)[0]
    wanted_e, sweeper = e.copy(), kernel.Sweeper(params, rows)
    for rho in (0.0, 0.5):
        coordinates.sweep(model, wanted, batch, wanted_e, precision, priors, noise, rho)
        if sweeper.has_one_field:
            np.testing.assert_allclose(sweeper.scores(), y - e, atol=1e-8)
        sweeper(e, precision, priors, noise, rho)
    for name in BLOCKS:
        np.testing.assert_allclose(params[name], wanted[name], atol=1e-8)
    np.testing.assert_allclose(e, wanted_e, atol=1e-8)


@pytest.mark.parametrize("score", [-1e4, -40.0, -1.0, 0.0, 3.0, 40.0])
@pytest.mark.parametrize("y", [-1.0, 1.0])
def test_latent_targets_are_truncated_normal_far_into_the_tail(score, y):
    scores = np.full(2000, y * score)
    hidden = gibbs.draw_hidden_targets(np.random.default_rng(0), scores, np.full(2000, y))
    assert np.all(y * hidden > -1e-7)
    # So far out, the normal's tail is exponential.
    truth = (
        stats.expon(scale=-1 / score) if score < -100 else stats.truncnorm(-score, np.inf, score)
    )
    assert stats.kstest(y * hidden, truth.cdf).pvalue > 0.001
