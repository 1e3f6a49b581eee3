"""The values that each hyperparameter may take."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from handfm.data.limits import MAX_FACTORS
from handfm.data.messages import either, setting
from handfm.encoding.encoder import Encoder

MAX_NEGATIVES = 8192

Check = tuple[str, Callable[[Any], bool]]  # what is wanted, in words and as a test


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_real(value: Any) -> bool:
    return isinstance(value, Real)


def _whole(low: int, high: float = math.inf) -> Check:
    bounds = f"from {low}" + (f" to {high}" if high < math.inf else "")
    return f"a whole number {bounds}", lambda v: _is_whole(v) and low <= v <= high


def _number(bounds: str, test: Callable[[Any], bool]) -> Check:
    return f"a number {bounds}", lambda v: _is_real(v) and abs(v) < 2**127 and test(v)


def _one_of(*names: str) -> Check:
    return " or ".join(map(repr, names)), lambda v: isinstance(v, str) and v in names


def _either(first: Check, second: Check) -> Check:
    return f"{first[0]} or {second[0]}", lambda v: first[1](v) or second[1](v)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", None) == 1


def _is_seed(value: Any) -> bool:
    generators = np.random.Generator | np.random.RandomState
    return isinstance(value, generators) or (_is_whole(value) and value >= 0)


def _are_class_weights(value: Any) -> bool:
    return isinstance(value, Mapping) and all(map(_FROM_ZERO[1], value.values()))


_NONE: Check = "None", lambda v: v is None
_FLAG: Check = "True or False", lambda v: isinstance(v, bool | np.bool_)
_AUTO = _one_of("auto")
_FROM_ZERO = _number("from 0", lambda v: v >= 0)
_ABOVE_ZERO = _number("above 0", lambda v: v > 0)
_COLUMN: Check = "a column's name", lambda v: isinstance(v, str)
_CHECKS: dict[str, Check] = {
    "n_factors": _whole(1, MAX_FACTORS),
    "solver": _one_of("sgd", "als", "gibbs"),
    "n_draws": _either(_whole(1), _AUTO),
    "optimizer": _one_of("sgd", "adagrad", "adam"),
    "learning_rate": _either(_ABOVE_ZERO, _AUTO),
    "max_epochs": _whole(1),
    **dict.fromkeys(("l2_linear", "l2_factors", "init_std"), _either(_FROM_ZERO, _AUTO)),
    **dict.fromkeys(("fit_intercept", "fit_linear", "normalize", "shuffle"), _FLAG),
    **dict.fromkeys(("early_stopping", "warm_start", "use_attention"), _FLAG),
    "linear_only": _either(("a list of columns", _is_list), _NONE),
    "validation_fraction": _number("between 0 and 1", lambda v: 0 < v < 1),
    "hold_out": _one_of("random", "last"),
    "refit": _either(_FLAG, _AUTO),
    "loss": _one_of("squared", "poisson"),
    "batch_size": _either(_whole(1), _AUTO),
    "patience": _whole(1),
    "encoder": _either(("an Encoder", lambda v: isinstance(v, Encoder)), _NONE),
    "backend": _one_of("numba", "numpy"),
    "dtype": (
        "'float32' or 'float64'",
        lambda v: not _is_list(v) and v in ("float32", "float64", np.float32, np.float64),
    ),
    "n_jobs": _either(_whole(1, 1024), ("-1", lambda v: v is None or (_is_whole(v) and v == -1))),
    "random_state": _either(("a whole number from 0", _is_seed), _NONE),
    "verbose": _either(_FLAG, _whole(0)),
    "class_weight": _either(
        _either(("a dict of label to weight", _are_class_weights), _one_of("balanced")), _NONE
    ),
    "fields": _either(("a list with a field for each column", _is_list), _NONE),
    "attention_size": _whole(1, MAX_FACTORS),
    "l2_attention": _FROM_ZERO,
    "dropout": _number("from 0 to below 1", lambda v: 0 <= v < 1),
    "pretrain_epochs": _whole(0),
}
RECOMMENDER_CHECKS = _CHECKS | {
    "user": _COLUMN,
    "item": _COLUMN,
    "time": _either(_COLUMN, _NONE),
    "n_negatives": _whole(1, MAX_NEGATIVES),
    "learning_rate": _ABOVE_ZERO,
    "l2_factors": _FROM_ZERO,
}


def check_values(given: Mapping[str, Any], checks: Mapping[str, Check] = _CHECKS) -> None:
    """Refuse the first of these hyperparameters that makes no sense in itself."""
    for name, (wanted, is_right) in checks.items():
        if name in given and not is_right(value := given[name]):
            wanted = either(wanted, wanted.removesuffix(" or None"))
            raise ValueError(f"{setting(name)} must be {wanted}, got {value!r}.")


def check_metric(metric: Any, choices: tuple[str, ...]) -> None:
    check_values({"metric": metric}, {"metric": _either(_one_of(*choices), _NONE)})
