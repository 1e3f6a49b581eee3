"""How training starts, and what each "auto" setting comes to. docs/tuning.md says why.

All of it is expressed as a start, a λ and a unit for each parameter (the reference's `Rule`),
so both backends follow it and neither knows of it.
"""

import math
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.reference import optimizers
from handfm.reference.training import Rule
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.weights import INITIALIZATION, Weights, in_blocks

LEARNING_RATES = {"sgd": 0.01, "adagrad": 0.1, "adam": 0.002}
INIT_STD = 0.03
LINEAR_PRIOR = 3.0
FULL_FIELD = 5  # entries. A longer field, such as a text, must not silence the other fields
FIRST_STRENGTH, RELAXATION, LAST_STRENGTH = 1.5, 0.92, 0.1
SETTLING_PACE = 0.2  # of the learning rate, in one more epoch at the very end
USUAL_ROW = 20  # entries; V's steps are larger in shorter rows and smaller in longer ones
LONG_ROW = 100  # entries; past this, a step over all of them would overshoot
USUAL_COUNT = 30  # rows; a commoner w arrives early, and smaller steps keep it from wandering


def learning_rate(hyperparameters: Hyperparameters) -> float:
    """The given rate, or the optimizer's usual one."""
    rate = hyperparameters.learning_rate
    return LEARNING_RATES[hyperparameters.optimizer] if rate == "auto" else float(rate)


def linear_l2(counts: Array, per_field: float) -> Array:
    """λ for each w. A feature meets it once in each of its rows, so all pay the same in total.

    A field's entries share its effect. So the more it has in a row, the smaller each w should be.
    """
    return LINEAR_PRIOR * min(per_field, FULL_FIELD) / counts


def factor_l2(counts: Array, partners: float, noise: float, epochs_done: int) -> Array:
    """λ for each V: at first enough to hold back what noise alone would teach, then less.

    Over a feature's rows, a real effect adds up to `count` and noise to only
    noise × √(count × partners). A total penalty of that size keeps the one and removes the
    other. It relaxes with each epoch, so early stopping also chooses its strength.
    """
    strength = max(FIRST_STRENGTH * RELAXATION**epochs_done, LAST_STRENGTH)
    return strength * noise * np.sqrt(partners / counts)


def score_unit(weights: Weights, hyperparameters: Hyperparameters) -> float:
    """The size of a score that counts as 1. Plain SGD takes the data as it is."""
    return 1.0 if hyperparameters.optimizer == "sgd" else weights.scales.target


def loss_unit(weights: Weights, hyperparameters: Hyperparameters) -> float:
    """Dividing the loss by this is standardising the target and the sample weights."""
    if hyperparameters.optimizer == "sgd":
        return 1.0
    return weights.loss.dispersion(weights.scales) * weights.scales.weight


def initialize_factors(
    weights: Weights, hyperparameters: Hyperparameters, features: Array, first_field: int = 0
) -> None:
    """Draw V for these features, uniformly around 0."""
    V, is_auto = weights.params["V"][:, first_field:], hyperparameters.init_std == "auto"
    std = INIT_STD * _row_gain(weights) if is_auto else float(hyperparameters.init_std)
    span = math.sqrt(12) * std * weights.model.factor_unit(score_unit(weights, hyperparameters))
    rng = weights.rng(INITIALIZATION)
    for chosen in in_blocks(V, features):
        draws = rng.random((len(chosen), V[0].size), np.float32)
        draws -= 0.5
        spans = span / _value_units(weights, hyperparameters, chosen, is_auto)
        V[chosen] = (draws * spans[:, None]).reshape(-1, *V.shape[1:])


def rule(weights: Weights, hyperparameters: Hyperparameters, features: Any = ...) -> Rule:
    """The learning rate, and the unit and λ of each parameter that these features' rows use."""
    model, scales, is_plain = weights.model, weights.scales, hyperparameters.optimizer == "sgd"
    y_unit = score_unit(weights, hyperparameters) / weights.gain
    V_unit, noise = model.factor_unit(y_unit), scales.noise
    counts = np.maximum(weights.counts[features], 1)
    magnitudes = 1.0 if is_plain else weights.magnitudes[features]
    sizes = _value_units(
        weights, hyperparameters, features, hyperparameters.learning_rate == "auto"
    )
    w_gain, V_gain = np.ones_like(counts), 1.0
    if not is_plain:
        noise *= scales.target / weights.loss.dispersion(scales)
    if hyperparameters.learning_rate == "auto" and not is_plain:
        w_gain, V_gain = np.minimum(USUAL_COUNT / counts, 1) ** 0.25, _row_gain(weights)
    partners = model.partners(scales.entries, weights.n_fields)
    l2_V = factor_l2(counts, partners, noise, weights.epochs)
    l2_w = linear_l2(counts, model.entries_per_field(scales.entries, weights.n_fields))

    def l2(given: Any, automatic: Any, unit: float) -> Any:
        strength = automatic * scales.weight * magnitudes**2 if given == "auto" else given
        return strength / (1.0 if is_plain else scales.weight) / unit**2

    rates = weights.rates
    with np.errstate(over="ignore"):  # absurd values end as divergence, whose advice is to scale
        rates[features, 0] = hyperparameters.fit_linear * w_gain * y_unit / sizes
        rates[features, 1] = weights.paired[features] * (V_gain * V_unit) / sizes
        rates[features, 2] = l2(hyperparameters.l2_linear, l2_w, y_unit)
        rates[features, 3] = l2(hyperparameters.l2_factors, l2_V, V_unit)
    units = {name: 1.0 if is_plain else unit for name, unit in model.shared_units(y_unit).items()}
    l2s: dict[str, Any] = dict.fromkeys(units, 0.0)
    l2s |= {name: float(l2(given, None, 1.0)) for name, given in model.shared_penalties().items()}
    l2s |= {"w0": 0.0, "w": rates[:, 2], "V": rates[:, 3]}
    own = {"w0": y_unit * hyperparameters.fit_intercept, "w": rates[:, 0], "V": rates[:, 1]}
    return Rule(
        getattr(optimizers, hyperparameters.optimizer),
        learning_rate(hyperparameters),
        weights.state,
        {name: np.asarray(value) for name, value in l2s.items()},
        {name: np.asarray(value) for name, value in (units | own).items()},
    )


def _value_units(
    weights: Weights, hyperparameters: Hyperparameters, features: Any, is_auto: bool
) -> Array:
    """The size of each feature's x that counts as 1. A chosen setting is only ever made gentler."""
    magnitudes = weights.magnitudes[features]
    if hyperparameters.optimizer == "sgd":
        return np.ones_like(magnitudes)
    if not is_auto:
        return np.maximum(magnitudes, 1)
    return magnitudes * math.sqrt(max(weights.scales.entries / LONG_ROW, 1))


def _row_gain(weights: Weights) -> float:
    return (USUAL_ROW / max(weights.scales.entries, 2)) ** 0.25
