"""The estimators' settings, and what each may be."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from handfm.data.limits import MAX_FACTORS
from handfm.data.messages import either, setting
from handfm.encoding.encoder import Encoder
from handfm.estimators.base import Base
from handfm.solvers.als import Als
from handfm.solvers.base import Solver
from handfm.solvers.gibbs import Gibbs
from handfm.solvers.sgd.solver import Sgd

SOLVERS: dict[str, type[Solver]] = {"sgd": Sgd, "als": Als, "gibbs": Gibbs}

PARAMETERS = """
    Parameters
    ----------
    n_factors : int
        k, the length of each factor vector.
    solver : "sgd", "als" or "gibbs"
        How FM and FFM learn. "als" needs no learning rate. "gibbs" needs no λ either: it samples
        from the posterior, and predicts by the mean of its draws.
    n_draws : int or "auto"
        How many draws "gibbs" keeps. "auto" is all but the first 5%, and at most 100.
    optimizer : "adagrad", "adam" or "sgd"
        For SGD. Each takes one step for each row. Only "sgd" is sensitive to the scale of the data.
    learning_rate : float or "auto"
    max_epochs : int
        The most passes over the data in one `fit`. Gibbs sampling makes them all.
    l2_linear, l2_factors : float or "auto"
        λ for w and V: each step adds ½λ‖θ‖² of the row's own parameters to its loss.
        "auto" gives each feature a λ of its own, which is larger the rarer the feature is,
        and relaxes V's from epoch to epoch.
    init_std : float or "auto"
        The standard deviation of V's random start.
    fit_intercept, fit_linear : bool
        Whether to learn w0 and w. Otherwise they stay as they are, which is 0 in a new model.
    linear_only : list, optional
        Columns to keep out of the pairs: names for a table, numbers for a matrix or `Rows`.
    normalize : bool
        Scale each row to unit length, in training and in prediction.
    shuffle : bool
        Visit the rows in a new order in each epoch.
    early_stopping : bool
        Stop when `metric` has not improved for `patience` epochs, and restore the best epoch.
        With l2_factors="auto", keep no pairs at all if a linear model validates as well.
    validation_fraction : float
        The share of rows that early stopping holds out, when `fit` gets no `eval_set`.
    hold_out : "random" or "last"
        Which rows those are. For a log in time order, "last" tells how later rows will fare.
    refit : bool or "auto"
        After early stopping, train again from the start on the validation rows too. "auto" does
        so unless they are an `eval_set`, or `warm_start` is on.
    patience : int
    metric : str, optional
        "log_loss" (the default), "auc" or "accuracy" for a classifier; "rmse" (the default)
        or "mae" for a regressor, whose default with the Poisson loss is "deviance".
    warm_start : bool
        Let `fit` continue from the fitted model, or finish a run that was cut short.
    encoder : Encoder, optional
        How to read a table. It is copied, and fitted unless it already is.
    backend : "numba" or "numpy"
        The compiled kernels, or the far slower reference. Both train the same model.
    dtype : "float32" or "float64"
    n_jobs : int
        Threads, or -1 for one on each core. With more than 1, training is not repeatable.
    random_state : int, optional
    verbose : bool
        Report progress on stderr."""


@dataclass(kw_only=True, eq=False, repr=False)
class Settings(Base):
    """What every classifier and regressor takes."""

    n_factors: int = 16
    solver: str = "sgd"
    n_draws: int | str = "auto"
    optimizer: str = "adagrad"
    learning_rate: float | str = "auto"
    max_epochs: int = 100
    l2_linear: float | str = "auto"
    l2_factors: float | str = "auto"
    init_std: float | str = "auto"
    fit_intercept: bool = True
    fit_linear: bool = True
    linear_only: Sequence[int | str] | None = None
    normalize: bool = False
    shuffle: bool = True
    early_stopping: bool = True
    validation_fraction: float = 0.2
    hold_out: str = "random"
    refit: bool | str = "auto"
    patience: int = 6
    metric: str | None = None
    warm_start: bool = False
    encoder: Encoder | None = None
    backend: str = "numba"
    dtype: str = "float32"
    n_jobs: int = 1
    random_state: Any = None
    verbose: bool | int = False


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
_CHECKS: dict[str, Check] = {
    "n_factors": _whole(1, MAX_FACTORS),
    "solver": _one_of(*SOLVERS),
    "n_draws": _either(_whole(1), _AUTO),
    "optimizer": _one_of("sgd", "adagrad", "adam"),
    "learning_rate": _either(_number("above 0", lambda v: v > 0), _AUTO),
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


def check_values(settings: Base, checks: Mapping[str, Check] = _CHECKS) -> None:
    """Refuse the first setting that makes no sense in itself."""
    for name, (wanted, is_right) in checks.items():
        if name in vars(settings) and not is_right(value := getattr(settings, name)):
            wanted = either(wanted, wanted.removesuffix(" or None"))
            raise ValueError(f"{setting(name)} must be {wanted}, got {value!r}.")


def check_settings(estimator: Any) -> None:
    """Refuse settings that make no sense, or that the model, the loss or the solver can't take."""
    check_values(estimator)
    model, loss, solver = estimator._model(), estimator._loss(), estimator._solver()
    check_values(estimator, {"metric": _either(_one_of(*loss.metrics), _NONE)})
    solver.check(estimator, model, loss)
    for name, field in estimator.__dataclass_fields__.items():
        value = getattr(estimator, name)
        if name in solver.refuses and (_is_list(value) or value != field.default):
            raise ValueError(
                f"{setting(name, value)} can't be honoured by {solver.description}. Leave it out."
            )
