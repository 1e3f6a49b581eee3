"""`Solver`: the interface between the training loop and every way of improving parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from handfm.reference.batch import Arrays
from handfm.solvers.progress import Progress

Metrics = dict[str, float]  # such as {"train_log_loss": 0.41}
# Each stage is a name, a solver and a number of epochs. The loop runs it when it is yielded.
Stages = Generator[tuple[str, "Solver", int], None, None]


class DivergenceError(FloatingPointError, ValueError):
    """The parameters grew without bound."""


@dataclass(kw_only=True, eq=False)
class BaseWeights:
    """The parameters that a solver trains, and how far that training has come."""

    params: Arrays  # early stopping keeps a copy of these from the best epoch
    seed: int = 0  # together with `epochs`, this is the whole random state
    epochs: int = 0
    steps: int = 0  # the optimizer's steps, where it counts them
    validated_epochs: int = 0  # the best epoch of the last fit that had early stopping


class Solver(ABC):
    """Trains `weights` in place on a training set, and measures them on a validation set.

    A solver knows nothing of early stopping, of callbacks, or of the estimator that it serves.
    """

    validation_set: Any  # or None
    weights: Any  # a `BaseWeights`, which `initialize` sets

    @property
    @abstractmethod
    def n_rows(self) -> int:
        """The number of rows in one epoch."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of the training and validation sets, which a checkpoint stores."""

    def has_data_of(self, digest: str, weights: Any) -> bool:
        """Return whether a checkpoint with this digest and these weights had this solver's data."""
        return digest == self.digest

    @abstractmethod
    def initialize(self, earlier: Any) -> None:
        """Set `weights`: new ones, or ones that continue from the `earlier` weights."""

    @abstractmethod
    def epoch(self, progress: Progress) -> Metrics:
        """Make one pass over the training set, and return its loss."""

    @abstractmethod
    def validate(self) -> tuple[Metrics, float]:
        """Return the metrics on the validation set, and the error that should be minimized."""

    @abstractmethod
    def refit(self, all_rows: Any, best_epoch: int) -> Stages:
        """Initialize the same weights again, and yield the stages that train them on all rows."""

    # The steps below are optional.

    def pretraining(self) -> Stages:
        """Yield any stage that newly initialized weights need before their first epoch."""
        yield from ()

    def linear_baseline(self) -> Solver | None:
        """Return an initialized solver for a model with no interactions, if one should be tried."""
        return None

    def finish(self, chosen: Solver) -> None:  # noqa: B027
        """End the fit. `chosen` is this solver or, if that was better, its linear baseline."""

    def cold_start(self, is_final: bool) -> None:  # noqa: B027
        """Prepare the model for the ids that it has never seen."""
