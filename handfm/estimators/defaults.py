"""How training starts, and what each "auto" setting comes to."""

import math
import zlib
from typing import Any

import numpy as np

from handfm.data.rows import Array, Rows
from handfm.estimators.weights import Weights
from handfm.reference import optimizers
from handfm.reference.training import Rule

ACCUMULATOR = 1.0
LEARNING_RATES = {"sgd": 0.01, "adagrad": 0.1, "adam": 0.002}
LINEAR_PRIOR, FACTOR_PRIOR = 2.0, 5.0
INIT_STD = 0.05
START, ATTENTION, SPLIT, ORDER, DROPOUT = range(5)  # the purposes of the random streams
_BLOCK = 2**18  # numbers handled at a time, so that no large temporary array is made


def count_features(weights: Weights, rows: Rows) -> None:
    """Add these rows to `counts`, and note the `magnitudes` of features that are new."""
    n_features = len(weights.counts)
    counts, squares = np.zeros(n_features), np.zeros(n_features)
    is_large = max(rows.values.max(initial=0), -rows.values.min(initial=0)) > 1
    block = max(_BLOCK, 4 * n_features)
    for start in range(0, len(rows.indices), block):
        j = rows.indices[start : start + block]
        counts += np.bincount(j, minlength=n_features)
        if is_large:
            x = rows.values[start : start + block].astype(np.float64)
            squares += np.bincount(j, np.minimum(np.abs(x), 1e150) ** 2, n_features)
    if is_large:
        is_new = (weights.counts == 0) & (counts > 0)
        weights.magnitudes[is_new] = np.maximum(np.sqrt(squares[is_new] / counts[is_new]), 1)
    weights.counts += counts


def checksum(rows: Rows) -> int:
    """Tells the rows of one `partial_fit` from those of the call before."""
    return zlib.crc32(rows.indices[:: 1 + len(rows.indices) // _BLOCK].tobytes(), len(rows))


def units(weights: Weights, settings: Any) -> tuple[Array, Array]:
    """(features,) the natural size of each w and of each V, given the scale of x and y."""
    if settings.optimizer == "sgd":
        return np.ones_like(weights.magnitudes), np.ones_like(weights.magnitudes)
    # FM's pair term is a product of two Vs. AFM's has p as well, which takes the whole scale.
    V_scale = 1.0 if weights.model == "afm" else math.sqrt(weights.target_scale)
    return weights.target_scale / weights.magnitudes, V_scale / weights.magnitudes


def start_factors(weights: Weights, settings: Any, is_new: Array, first_field: int = 0) -> None:
    """Draw V for the features in `is_new`, uniformly around 0."""
    V = weights.params["V"][:, first_field:]
    std = INIT_STD if settings.init_std == "auto" else settings.init_std
    spans = math.sqrt(12) * std * units(weights, settings)[1]
    features, rng = np.flatnonzero(is_new & weights.paired), weights.rng(START)
    step = max(_BLOCK // V[0].size, 1)
    for start in range(0, len(features), step):
        chosen = features[start : start + step]
        draws = rng.random((len(chosen), V[0].size), np.float32)
        draws -= 0.5
        V[chosen] = (draws * spans[chosen, None]).reshape(-1, *V.shape[1:])


def start_attention(weights: Weights, settings: Any) -> None:
    """Start AFM close to FM: attention almost even, and p undoing the average over pairs."""
    params, rng = weights.params, weights.rng(ATTENTION)
    k, t = params["W"].shape
    params["W"][...] = rng.normal(0, math.sqrt(2 / k), (k, t))
    params["b"][...] = 0.01
    params["h"][...] = rng.normal(0, math.sqrt(1 / t), t)
    params["p"][...] = _p_unit(weights, settings)


def _p_unit(weights: Weights, settings: Any) -> float:
    return weights.pairs_per_row * (1.0 if settings.optimizer == "sgd" else weights.target_scale)


def learning_rate(settings: Any) -> float:
    rate = settings.learning_rate
    return LEARNING_RATES[settings.optimizer] if rate == "auto" else float(rate)


def rule(weights: Weights, settings: Any) -> Rule:
    """The learning rate, and every parameter's unit and λ."""
    dtype = weights.params["V"].dtype
    is_plain = settings.optimizer == "sgd"
    w_unit, V_unit = units(weights, settings)

    def l2(given: Any, prior: float, unit: Array) -> Array:
        # A feature meets its λ once for each row that has it: prior / count adds up to `prior`.
        strength = prior / np.maximum(weights.counts, 1) if given == "auto" else given
        return strength / unit / unit

    table = np.empty((len(w_unit), 4), dtype)  # side by side, so a feature's share a cache line
    table[:, 0], table[:, 1] = w_unit * settings.fit_linear, V_unit * weights.paired
    table[:, 2] = l2(settings.l2_linear, LINEAR_PRIOR, w_unit)
    table[:, 3] = l2(settings.l2_factors, FACTOR_PRIOR, V_unit)
    unit = {"w0": (1.0 if is_plain else weights.target_scale) * settings.fit_intercept}
    l2s = {"w0": 0.0}
    if weights.model == "afm":
        unit |= {"W": 1.0, "b": 1.0, "h": 1.0, "p": 1.0 if is_plain else _p_unit(weights, settings)}
        l2s |= {"W": settings.l2_attention, "b": 0.0, "h": 0.0, "p": 0.0}
    return Rule(
        getattr(optimizers, settings.optimizer),
        learning_rate(settings),
        weights.state,
        {"w": table[:, 2], "V": table[:, 3]} | {k: np.array(v, float) for k, v in l2s.items()},
        {"w": table[:, 0], "V": table[:, 1]} | {k: np.array(v, float) for k, v in unit.items()},
    )
