"""What each "auto" hyperparameter comes to. docs/tuning.md gives the reasons.

All of it is expressed as an initial value, a λ and a unit for each parameter. The last two are the
reference's `Rule`, so both backends follow these defaults without knowing of them.
"""

import math
from typing import Any

import numpy as np

from handfm.data.rows import Array
from handfm.reference import optimizers
from handfm.reference.fm import INIT_STD
from handfm.reference.training import Rule
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.weights import INITIALIZATION, Weights, in_blocks

LEARNING_RATES = {"sgd": 0.01, "adagrad": 0.1, "adam": 0.002}
DECAY = 0.2  # multiplies the learning rate in one more epoch at the end of a refit
LINEAR_PRIOR, LEAST_LINEAR_PRIOR = 4.0, 1.0  # w's total penalty at a strength of 1, and its floor
FULL_FIELD = 5  # entries. A longer field, such as a text, must not silence the other fields
FIRST_STRENGTH, RELAXATION, LAST_STRENGTH = 1.5, 0.92, 0.1  # the penalties' schedule
SAFE_EPOCHS = 6  # the schedule goes no further, unless validation can tell when it has gone too far
RARE_ROWS = 2  # for each entry in a row. Without validation, a feature in fewer rows gets little V
KNOT_LINEAR, KNOT_FACTORS = 3, 2  # multiply a knot's two λ, as it only corrects its column's trend
RARE_RATIO = 300  # a feature is half rare if the most frequent one has this many times its rows
LARGE_LOG = 10_000  # rows of the most frequent feature. On smaller real logs, `long_tail` did harm
SHORT_ROW = 4  # entries
USUAL_ROW = 20  # entries. V's steps are larger in shorter rows, and smaller in longer ones
LONG_ROW = 100  # entries. With more than this, a step over all of them would overshoot
USUAL_COUNT = 30  # rows. A more frequent feature's w converges early, and then needs smaller steps


def learning_rate(given: Hyperparameters) -> float:
    """Return the given learning rate, or the optimizer's usual one."""
    rate = given.learning_rate
    return LEARNING_RATES[given.optimizer] if rate == "auto" else float(rate)


def penalty_strength(epochs_done: int) -> float:
    """The penalties are relaxed in each epoch, so early stopping also chooses their strength."""
    return max(FIRST_STRENGTH * RELAXATION**epochs_done, LAST_STRENGTH)


def linear_l2(counts: Array, entries_per_field: float, strength: float) -> Array:
    """Return λ for each w. It applies once in each of the feature's rows, so all totals are equal.

    The entries of a field share its effect, so the more there are, the smaller each w should be.
    """
    total = max(LINEAR_PRIOR * strength, LEAST_LINEAR_PRIOR)
    return total * min(entries_per_field, FULL_FIELD) / counts


def factor_l2(counts: Array, partners: float, noise: float, strength: float) -> Array:
    """Return λ for each V, which at a strength of 1 cancels what noise alone would teach.

    Over a feature's rows, a real effect adds up to `count`, and noise to only
    noise × √(count × partners). A total penalty of that size keeps the first, and not the second.
    """
    return strength * noise * np.sqrt(partners / counts)


def long_tail(weights: Weights, features: Any) -> tuple[Array | float, float]:
    """Return a multiplier for each feature's λ, and how many other rare ids a row has, at least 1.

    Each rare id of a row could explain its whole error, so the more there are, the more each is
    penalized. That does harm to the rare words of a text, which share a field or have none.
    The linear baseline goes without it, so that validation can still choose the weaker penalty.
    """
    counts, entries = weights.counts[features], weights.scales.entries
    are_ids = round(entries) <= weights.n_fields < len(weights.counts)
    is_linear = weights.is_linear or not weights.model.has_interactions
    if not are_ids or is_linear or counts.max(initial=0) < LARGE_LOG:
        return 1.0, 1.0
    rarity = 1 / (1 + counts * (RARE_RATIO / counts.max()))  # from 0 to 1
    n_rare = max(entries * float(counts @ rarity / counts.sum()) - 1, 1.0)
    return 1 + (n_rare - 1) * rarity, n_rare


def score_unit(weights: Weights, given: Hyperparameters) -> float:
    """Return the size of a score that counts as 1. Plain SGD takes the data as it is."""
    return 1.0 if given.optimizer == "sgd" else weights.scales.target


def loss_unit(weights: Weights, given: Hyperparameters) -> float:
    """Return the divisor of the loss that standardizes the target and the sample weights."""
    if given.optimizer == "sgd":
        return 1.0
    return weights.loss.dispersion(weights.scales) * weights.scales.weight


def initialize_factors(
    weights: Weights, given: Hyperparameters, features: Array, first_field: int = 0
) -> None:
    """Initialize these features' V with the reference's `start`, scaled to the data's units."""
    model, V = weights.model, weights.params["V"][:, first_field:]
    is_auto = given.init_std == "auto"
    scale = _row_gain(weights) if is_auto else float(given.init_std) / INIT_STD
    scale *= model.factor_unit(score_unit(weights, given))
    rng = weights.rng(INITIALIZATION)
    for chosen in in_blocks(V, features):
        initial = model.reference.start(rng, len(chosen), V.shape[1], model.n_factors)["V"]
        initial.T[...] *= scale / _value_units(weights, given, chosen, is_auto)
        V[chosen] = initial


def rule(
    weights: Weights,
    given: Hyperparameters,
    features: Any = ...,
    may_overfit: bool = False,
    knots: Any = (),
) -> Rule:
    """Return the learning rate, and the unit and λ of the parameters that these features use.

    Training `may_overfit` if it has seen these rows before, and early stopping is off.
    """
    model, scales, is_plain = weights.model, weights.scales, given.optimizer == "sgd"
    y_unit = score_unit(weights, given) / weights.gain
    V_unit, noise = model.factor_unit(y_unit), scales.noise
    counts = np.maximum(weights.counts[features], 1)
    magnitudes = 1.0 if is_plain else weights.magnitudes[features]
    sizes = _value_units(weights, given, features, given.learning_rate == "auto")
    w_gain, V_gain = np.ones_like(counts), 1.0
    tail, n_rare = long_tail(weights, features)
    # FFM has a vector for each field, and overfits them unless its steps are smaller. The frequent
    # features then need less of a penalty.
    caution = n_rare**-0.3 if model.field_aware else 1.0
    if not is_plain:
        noise *= scales.target / weights.loss.dispersion(scales)
    if given.learning_rate == "auto" and not is_plain:
        w_gain, V_gain = np.minimum(USUAL_COUNT / counts, 1) ** 0.25, caution * _row_gain(weights)
    partners = model.partners(scales.entries, weights.n_fields)
    last = max(SAFE_EPOCHS, weights.validated_epochs) if may_overfit else weights.epochs
    strength = penalty_strength(min(weights.epochs, last))
    l2_V = factor_l2(counts, partners, noise, strength)
    l2_w = linear_l2(counts, model.entries_per_field(scales.entries, weights.n_fields), strength)
    l2_w *= tail
    l2_V *= caution * tail if model.field_aware else 1
    if len(knots):
        is_knot = np.isin(np.r_[features], knots)
        l2_w[is_knot] *= KNOT_LINEAR
        l2_V[is_knot] *= 1 if model.field_aware else KNOT_FACTORS  # FFM gains nothing from it
    if may_overfit:  # a few rare features are enough to tell a row from all others, and memorize it
        l2_V *= (1 + RARE_ROWS * scales.entries / counts) * weights.unexplained
        l2_V *= model.amplification(weights.params, scales, y_unit)

    def l2(value: Any, automatic: Any, unit: float) -> Any:
        penalty = automatic * scales.weight * magnitudes**2 if value == "auto" else value
        return penalty / (1.0 if is_plain else scales.weight) / unit**2

    rates = weights.rates
    with np.errstate(over="ignore"):  # absurd values end as divergence, whose advice is to scale
        rates[features, 0] = given.fit_linear * w_gain * y_unit / sizes
        rates[features, 1] = weights.paired[features] * (V_gain * V_unit) / sizes
        rates[features, 2] = l2(given.l2_linear, l2_w, y_unit)
        rates[features, 3] = l2(given.l2_factors, l2_V, V_unit)
    shared = model.shared_units(y_unit, weights.n_fields)
    units = {name: 1.0 if is_plain else unit for name, unit in shared.items()}
    if given.l2_factors == "auto" and weights.epochs > last:  # they could grow to undo V's penalty
        units = dict.fromkeys(units, 0.0)
    l2s: dict[str, Any] = dict.fromkeys(units, 0.0)
    l2s |= {name: float(l2(value, None, 1.0)) for name, value in model.shared_penalties().items()}
    l2s |= {"w0": 0.0, "w": rates[:, 2], "V": rates[:, 3]}
    own = {"w0": y_unit * given.fit_intercept, "w": rates[:, 0], "V": rates[:, 1]}
    return Rule(
        getattr(optimizers, given.optimizer),
        learning_rate(given),
        weights.state,
        {name: np.asarray(value) for name, value in l2s.items()},
        {name: np.asarray(value) for name, value in (units | own).items()},
    )


def _value_units(weights: Weights, given: Hyperparameters, features: Any, is_auto: bool) -> Array:
    """Return the size of each feature's x that counts as 1. A user's value is only ever reduced."""
    magnitudes = weights.magnitudes[features]
    if given.optimizer == "sgd":
        return np.ones_like(magnitudes)
    if not is_auto:
        return np.maximum(magnitudes, 1)
    return magnitudes * math.sqrt(max(weights.scales.entries / LONG_ROW, 1))


def _row_gain(weights: Weights) -> float:
    entries = max(weights.scales.entries, 2)
    # If the loss's curvature has no bound, a step that overshoots in many pairs at once diverges.
    caution = min(SHORT_ROW / entries, 1) if weights.loss.curvature is None else 1
    return caution * (USUAL_ROW / entries) ** 0.25
