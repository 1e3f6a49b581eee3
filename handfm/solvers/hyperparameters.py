"""The hyperparameters that the training loop and the solvers read, with their defaults.

The estimators inherit these fields as their keyword arguments, and their docstrings describe
them. Training gets a plain copy, in which `random_state` has become an integer seed.
"""

from dataclasses import dataclass
from typing import Any


class LoopHyperparameters:
    """What the training loop reads. The two classes below give each one a value."""

    max_epochs: int
    early_stopping: bool
    validation_fraction: float
    hold_out: str  # which rows become the validation set: "random" or "last"
    refit: bool | str
    patience: int
    warm_start: bool
    random_state: Any
    verbose: bool | int


@dataclass(kw_only=True, eq=False, repr=False)
class Hyperparameters(LoopHyperparameters):
    """Those of a classifier or a regressor."""

    n_draws: int | str = "auto"  # how many posterior draws Gibbs sampling keeps
    optimizer: str = "adagrad"
    learning_rate: float | str = "auto"
    max_epochs: int = 100
    l2_linear: float | str = "auto"
    l2_factors: float | str = "auto"
    init_std: float | str = "auto"
    fit_intercept: bool = True
    fit_linear: bool = True
    shuffle: bool = True
    early_stopping: bool = True
    validation_fraction: float = 0.2
    hold_out: str = "random"
    refit: bool | str = "auto"
    patience: int = 6
    metric: str | None = None
    warm_start: bool = False
    backend: str = "numba"
    dtype: str = "float32"
    n_jobs: int = 1
    random_state: Any = None
    verbose: bool | int = False


@dataclass(kw_only=True, eq=False, repr=False)
class MiniBatchHyperparameters(Hyperparameters):
    """Those of a model that trains on mini-batches."""

    batch_size: int | str = "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkHyperparameters(MiniBatchHyperparameters):
    """Those of a model with a network."""

    weight_decay: float = 0.12


@dataclass(kw_only=True, eq=False, repr=False)
class RankingHyperparameters(LoopHyperparameters):
    """Those of a recommender. It always validates on its latest interactions, and refits."""

    n_factors: int = 64
    n_negatives: int = 256
    learning_rate: float = 0.1
    l2_factors: float = 0.05
    dropout: float = 0.5
    max_epochs: int = 40
    early_stopping: bool = True
    validation_fraction: float = 0.1
    patience: int = 3
    warm_start: bool = False
    backend: str = "numba"
    random_state: Any = None
    verbose: bool | int = False

    hold_out, refit = "last", "auto"  # constants, and not keyword arguments
