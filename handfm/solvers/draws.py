"""The posterior draws of a sampled model: which ones are kept, and what they predict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.reference.batch import Arrays
from handfm.solvers import scoring
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.weights import Draw, Weights

BURN_IN = 0.05  # the share of the first sweeps, whose draws are discarded first
MOST_DRAWS = 100  # that "auto" keeps


def n_kept(n_draws: int | str, sweeps: int) -> int:
    """The number of draws that are kept after so many sweeps."""
    if n_draws == "auto":
        return min(MOST_DRAWS, sweeps - int(BURN_IN * sweeps))
    return min(int(n_draws), sweeps)


def thinned(draws: Sequence[Draw], n_draws: int | str) -> tuple[Draw, ...]:
    """Thin the chain: keep the latest draw, and others evenly spaced back to the burn-in.

    This looks only at the sweeps so far, so a chain keeps the same draws however it is cut up.
    """
    draws, latest = list(draws), draws[-1].sweep
    while len(draws) > n_kept(n_draws, latest):
        if draws[0].sweep <= BURN_IN * latest or len(draws) == 2:
            del draws[0]
        else:  # the one that leaves the smallest gap
            sweeps = np.array([draw.sweep for draw in draws])
            del draws[1 + int(np.argmin(sweeps[2:] - sweeps[:-2]))]
    return tuple(draws)


def as_one_model(weights: Weights) -> Arrays:
    """Return the public arrays. They are read-only, as changing them would change no draw."""
    made_from, params = weights.cache.get("one model", (None, {}))
    if made_from is not weights.draws:
        weights.cache["one model"] = weights.draws, (params := weights.model_params())
        for theta in params.values():
            theta.flags.writeable = False
    return params


def scores_of(draw: Draw, weights: Weights, rows: Rows, options: Hyperparameters) -> Array:
    """One draw's score for each row."""
    one = replace(weights, params=draw.params, cache=draw.cache)
    return scoring.scores(one, rows, options.backend, options.n_jobs)


def each_score(weights: Weights, rows: Rows, options: Hyperparameters) -> Iterator[Array]:
    """Every draw's scores, one draw at a time, since all together may not fit in memory."""
    return (scores_of(draw, weights, rows, options) for draw in weights.draws)


def mean_and_variance(
    weights: Weights, rows: Rows, options: Hyperparameters
) -> tuple[Array, Array]:
    """Return the moments of the draws' scores, centred on the first to avoid cancellation."""
    each = each_score(weights, rows, options)
    first, n = next(each), 1
    total, squares = np.zeros_like(first), np.zeros_like(first)
    with np.errstate(all="ignore"):  # the caller looks at the result
        for scores in each:
            n, total, squares = n + 1, total + (scores - first), squares + (scores - first) ** 2
        return first + total / n, np.maximum(squares / n - (total / n) ** 2, 0)


def probabilities(scores: Array) -> Array:
    """(rows, 2) one draw's probability of each class, by the probit link."""
    from scipy.special import ndtr

    unlikely = ndtr(-np.abs(scores))  # computed directly, as 1 minus the other would round to 0
    return np.where(scores[:, None] * [-1, 1] < 0, unlikely[:, None], 1 - unlikely[:, None])


def mean_log_odds(weights: Weights, rows: Rows, options: Hyperparameters) -> Array:
    """Return the log-odds of the draws' mean probability, or NaN where a score overflows."""
    each = (np.where(np.isfinite(s), s, np.nan) for s in each_score(weights, rows, options))
    return log_odds(reduce(np.add, map(probabilities, each)) / len(weights.draws))


def log_odds(p: Array) -> Array:
    """The scores from which the logistic loss would get these (rows, 2) probabilities."""
    return np.diff(np.log(np.maximum(p, 1e-300)))[:, 0]
