"""How training starts, and what each "auto" setting comes to. docs/tuning.md says why.

All of it is expressed as a start, a λ and a unit for each parameter (the reference's `Rule`),
so both backends follow it and neither knows of it.
"""

import math
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.estimators.weights import Weights
from handfm.reference import optimizers
from handfm.reference.training import Rule

LEARNING_RATES = {"sgd": 0.01, "adagrad": 0.1, "adam": 0.002}
INIT_STD = 0.03
LINEAR_PRIOR = 3.0
FIRST_STRENGTH, RELAXATION, LAST_STRENGTH = 1.5, 0.92, 0.1
SAFE_EPOCH = 5  # the last whose strength is above 1
EARLY_TOLL, LATE_TOLL = 4.0, 1.5  # in log loss, summed over the validation rows
USUAL_ROW = 20  # entries; V's steps are larger in shorter rows and smaller in longer ones
LONG_ROW = 100  # entries; past this, a step over all of them would overshoot
USUAL_COUNT = 30  # rows; a commoner w arrives early, and smaller steps keep it from wandering
# e is a product of small numbers, so W must be large and b small, or b alone would decide z.
ATTENTION_UNITS = {"W": 3.0, "b": 0.1, "h": 0.3}

START, ATTENTION, SPLIT, ORDER, DROPOUT = range(5)  # the purposes of the random streams
BLOCK = 2**18  # numbers handled at a time, so that no large temporary array is made


def learning_rate(settings: Any) -> float:
    """The given rate, or the optimizer's usual one."""
    rate = settings.learning_rate
    return LEARNING_RATES[settings.optimizer] if rate == "auto" else float(rate)


def linear_l2(counts: Array) -> Array:
    """λ for each w. A feature meets it once in each of its rows, so all pay the same in total."""
    return LINEAR_PRIOR / counts


def factor_l2(counts: Array, partners: float, noise: float, epochs_done: int) -> Array:
    """λ for each V: at first enough to hold back what noise alone would teach, then less.

    Over a feature's rows, a real effect adds up to `count` and noise to only
    noise × √(count × partners). A total penalty of that size keeps the one and removes the
    other. It relaxes with each epoch, so early stopping also chooses its strength.
    """
    strength = max(FIRST_STRENGTH * RELAXATION**epochs_done, LAST_STRENGTH)
    return strength * noise * np.sqrt(partners / counts)


def toll(epoch: int, n_valid: int) -> float:
    """How much better, in log loss a row, an epoch must be to count as the best.

    A hundred validation rows will by luck prefer a first epoch, where w is half learnt, or a
    late one, whose weak penalty has let noise in. So any epoch but the safe one must earn its
    place. With many rows the margin is nothing.
    """
    return float(np.interp(epoch / SAFE_EPOCH, [0, 1, 2], [EARLY_TOLL, 0, LATE_TOLL])) / n_valid


def target_unit(weights: Weights, settings: Any) -> float:
    """The size of a score that counts as 1. Plain SGD takes the data as it is."""
    return 1.0 if settings.optimizer == "sgd" else weights.scales.target


def loss_unit(weights: Weights, settings: Any) -> float:
    """Dividing the loss by this is standardising the target and the sample weights."""
    return 1.0 if settings.optimizer == "sgd" else weights.scales.target**2 * weights.scales.weight


def start_factors(weights: Weights, settings: Any, is_new: Array, first_field: int = 0) -> None:
    """Draw V for the features in `is_new`, uniformly around 0."""
    V = weights.params["V"][:, first_field:]
    std = INIT_STD * _row_gain(weights) if settings.init_std == "auto" else settings.init_std
    sizes = _value_units(weights, settings, settings.init_std == "auto")
    spans = math.sqrt(12) * std * _factor_unit(weights, settings) / sizes
    features, rng = np.flatnonzero(is_new & weights.paired), weights.rng(START)
    step = max(BLOCK // V[0].size, 1)
    for start in range(0, len(features), step):
        chosen = features[start : start + step]
        draws = rng.random((len(chosen), V[0].size), np.float32)
        draws -= 0.5
        V[chosen] = (draws * spans[chosen, None]).reshape(-1, *V.shape[1:])


def start_attention(weights: Weights, settings: Any) -> None:
    """Start AFM close to FM. Softmax averages where FM sums, so p is the number of pairs."""
    params, rng = weights.params, weights.rng(ATTENTION)
    k, t = params["W"].shape
    params["W"][...] = rng.normal(0, ATTENTION_UNITS["W"] * math.sqrt(2 / k), (k, t))
    params["b"][...] = 0.01  # just on the live side of the ReLU
    params["h"][...] = rng.normal(0, ATTENTION_UNITS["h"] * 0.01 / math.sqrt(t), t)  # nearly even
    params["p"][...] = weights.scales.pairs * target_unit(weights, settings)


def rule(weights: Weights, settings: Any) -> Rule:
    """The learning rate, and every parameter's unit and λ, for the coming epoch."""
    scales, is_plain = weights.scales, settings.optimizer == "sgd"
    y_unit, V_unit = target_unit(weights, settings), _factor_unit(weights, settings)
    counts, magnitudes = np.maximum(weights.counts, 1), 1.0 if is_plain else weights.magnitudes
    sizes = _value_units(weights, settings, settings.learning_rate == "auto")
    w_gain, V_gain = np.ones_like(counts), 1.0
    if settings.learning_rate == "auto" and not is_plain:
        w_gain, V_gain = np.minimum(USUAL_COUNT / counts, 1) ** 0.25, _row_gain(weights)
    # Each FFM vector meets one field, and each FM vector meets all the others.
    partners = 1.0 if weights.model == "ffm" else max(scales.entries - 1, 1.0)
    l2_w = linear_l2(counts)
    l2_V = factor_l2(counts, partners, scales.noise / y_unit, weights.epochs)

    def l2(given: Any, automatic: Any, unit: float) -> Any:
        strength = automatic * scales.weight * magnitudes**2 if given == "auto" else given
        return strength / (1.0 if is_plain else scales.weight) / unit**2

    table = np.empty((len(counts), 4), counts.dtype)  # so that a feature's four share a cache line
    with np.errstate(over="ignore"):  # absurd values end as divergence, whose advice is to scale
        table[:, 0] = settings.fit_linear * w_gain * y_unit / sizes
        table[:, 1] = weights.paired * (V_gain * V_unit) / sizes
        table[:, 2] = l2(settings.l2_linear, l2_w, y_unit)
        table[:, 3] = l2(settings.l2_factors, l2_V, V_unit)
    units = {"w0": y_unit * settings.fit_intercept, "w": table[:, 0], "V": table[:, 1]}
    l2s = {"w0": 0.0, "w": table[:, 2], "V": table[:, 3]}
    if weights.model == "afm":
        units |= (dict.fromkeys("Wbh", 1.0) if is_plain else ATTENTION_UNITS) | {"p": y_unit}
        l2s |= dict.fromkeys("bhp", 0.0) | {"W": float(l2(settings.l2_attention, None, 1.0))}
    return Rule(
        getattr(optimizers, settings.optimizer),
        learning_rate(settings),
        weights.state,
        {name: np.asarray(value) for name, value in l2s.items()},
        {name: np.asarray(value) for name, value in units.items()},
    )


def _factor_unit(weights: Weights, settings: Any) -> float:
    # FM's pair term is a product of two Vs. AFM's has p as well, which takes the whole scale.
    return 1.0 if weights.model == "afm" else math.sqrt(target_unit(weights, settings))


def _value_units(weights: Weights, settings: Any, is_auto: bool) -> Array:
    """(features,) the size of x that counts as 1. A chosen setting is only ever made gentler."""
    if settings.optimizer == "sgd":
        return np.ones_like(weights.magnitudes)
    if not is_auto:
        return np.maximum(weights.magnitudes, 1)
    return weights.magnitudes * math.sqrt(max(weights.scales.entries / LONG_ROW, 1))


def _row_gain(weights: Weights) -> float:
    return (USUAL_ROW / max(weights.scales.entries, 2)) ** 0.25
