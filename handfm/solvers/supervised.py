"""What SGD, ALS and Gibbs sampling share: a model, a loss, and labelled rows."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from handfm.data import repeats
from handfm.data.dataset import Dataset
from handfm.data.rows import Array, Rows
from handfm.losses import Loss
from handfm.models.base import Model
from handfm.solvers import scoring
from handfm.solvers.base import DivergenceError, Metrics, Solver, Stages
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.weights import STATE_ARRAYS, Weights, require_room

ROWS_FOR_SCALES = 1000  # `partial_fit` re-estimates the data's scales until it has this many rows


@dataclass
class SupervisedSolver(Solver):
    """Minimizes a loss of a model's scores. A subclass says how one epoch does that."""

    hyperparameters: Hyperparameters
    training_set: Dataset
    validation_set: Dataset | None
    model: Model
    loss: Loss

    description: ClassVar[str]  # completes the error "... does not apply to {description}"
    refuses: ClassVar[tuple[str, ...]] = ("n_draws",)  # hyperparameters that it can't honour
    needs_all_rows: ClassVar[bool] = False  # if so, neither a stream nor `partial_fit` will do
    is_sampler: ClassVar[bool] = False  # if so, it keeps posterior draws, and has no best epoch

    has_all_rows = True  # whether the weights have been trained on no other rows than these
    epoch_of_new_rows = 0  # the epoch that sees the training rows for the first time, or -1

    @classmethod
    def check(cls, hyperparameters: Hyperparameters, model: Model, loss: Loss) -> None:
        """Refuse a model or a loss that this solver can't train."""

    @property
    def optimizer(self) -> str:
        """The optimizer whose state the weights need. Plain "sgd" has none."""
        return "sgd"

    @abstractmethod
    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        """Initialize the parameters that the `earlier` weights, if any, have not trained."""

    @abstractmethod
    def divergence(self) -> DivergenceError:
        """Return the error for scores that have run away, with this solver's advice."""

    @property
    def n_rows(self) -> int:
        return self.training_set.statistics.n_rows

    @property
    def digest(self) -> str:
        parts = [self.training_set.statistics.digest, self.hyperparameters.metric]
        parts += [self.validation_set.statistics.digest] if self.validation_set else []
        return hashlib.sha256(str(parts).encode()).hexdigest()

    def has_data_of(self, digest: str, weights: Weights) -> bool:
        return digest == self.digest if digest else self._has_counted(weights)

    def initialize(self, earlier: Weights | None) -> None:
        model, shape = self.model, self.training_set.shape
        dtype, seed = self.hyperparameters.dtype, self.hyperparameters.random_state
        if earlier is None or model.has_kernel:
            self.require_room(1)
        if earlier is None:
            self.weights: Weights = Weights.zeros(model, self.loss, shape, dtype, self.optimizer)
        else:
            self.weights = earlier.resized(*shape, self.optimizer)
            if model.has_kernel:  # hyperparameters such as dropout may have changed
                self.weights.model = model
        self.weights.seed = seed
        self.initialize_params(self._add_statistics(), earlier)

    def require_room(self, n_models: int) -> None:
        given, shapes = self.hyperparameters, self.model.shapes(*self.training_set.shape)
        copies = 1 + STATE_ARRAYS[self.optimizer] + given.early_stopping
        require_room(shapes, given.dtype, n_models * copies)

    def refit(self, all_rows: Dataset, best_epoch: int) -> Stages:
        solver = replace(self, training_set=all_rows, validation_set=None)
        solver.weights = self.weights
        with self.weights.forgetting():
            solver.initialize_params(solver._add_statistics(), None)
            yield from solver.pretraining()
            yield "refit", solver, best_epoch
            yield from solver.end_of_refit()

    def end_of_refit(self) -> Stages:
        yield from ()

    def validate(self) -> tuple[Metrics, float]:
        assert self.validation_set is not None
        [(_, y, weight)], metric = self.validation_set, self.hyperparameters.metric
        return self.loss.validate(metric, self.checked_validation_scores(), y, weight)

    def checked_validation_scores(self) -> Array:
        assert self.validation_set is not None
        [(rows, _, _)] = self.validation_set  # it is always one chunk
        if self._validates_on_new_ids:
            self.cold_start(is_final=False)
        scores = self.validation_scores(rows)
        if not (
            np.isfinite(scores).all() and np.isfinite(self.loss.inverse_link(scores.max(0))).all()
        ):
            raise self.divergence()
        return scores

    def scores(self, rows: Rows) -> Array:
        backend, n_jobs = self.hyperparameters.backend, self.hyperparameters.n_jobs
        return scoring.scores(self.weights, rows, backend, n_jobs)

    def validation_scores(self, rows: Rows) -> Array:
        """Return the scores that the loss measures. The rows are the same in every call."""
        return self.scores(rows)

    def training_metrics(self, mean_loss: float) -> Metrics:
        """Keep the mean training loss for the next penalty, and express it as a standard metric."""
        self.weights.unexplained = self.loss.unexplained(mean_loss, self.weights.scales)
        return {f"train_{self.loss.metrics[0]}": self.loss.standard_metric(mean_loss)}

    @cached_property
    def _validates_on_new_ids(self) -> bool:
        assert self.validation_set is not None
        other = list(self.training_set.other_features.values())
        trained, validated = (
            np.isin(other, data.statistics.seen)
            for data in (self.training_set, self.validation_set)
        )
        return bool(np.any(validated & ~trained))

    def _add_statistics(self) -> Array:
        """Add the training set's statistics to the weights. Return the features that need a V."""
        weights, statistics = self.weights, self.training_set.statistics
        self.model.require_short_rows(statistics.longest)
        seen = statistics.seen
        is_new = weights.counts[seen] == 0
        had_no_vector = is_new | ~weights.paired[seen]
        weights.magnitudes[seen[is_new]] = statistics.magnitudes()[is_new]
        weights.is_linear &= self.hyperparameters.l2_factors == "auto"  # a number asks for a V
        weights.paired[seen] = not weights.is_linear
        weights.paired[statistics.linear_only] = False
        self.epoch_of_new_rows = -1
        if not self._has_counted(weights):  # another epoch on the same rows is not more data
            self._count_rows(is_new)
        weights.digest = statistics.digest
        self.has_all_rows = np.allclose(weights.counts[statistics.features], statistics.counts)
        return seen[had_no_vector & weights.paired[seen]]

    def _count_rows(self, is_new: Array) -> None:
        """Add to each feature's count, as far as the weights have not had these rows before."""
        weights, statistics = self.weights, self.training_set.statistics
        share_new = repeats.share_of_new_rows(statistics.sketch, weights.sketch)
        counts = statistics.counts[statistics.counts > 0]
        added = weights.counts[statistics.seen] + share_new * counts
        weights.counts[statistics.seen] = np.where(is_new | self.needs_all_rows, counts, added)
        unknown = statistics.sketch[~np.isin(statistics.sketch, weights.sketch)]
        weights.sketch = repeats.sketch(weights.sketch, unknown)
        if share_new > 0.5:
            self.epoch_of_new_rows = weights.epochs
        if weights.scales.rows < ROWS_FOR_SCALES:
            scales, dtype = statistics.scales(weights.scales), weights.counts.dtype.name
            fit_intercept = self.hyperparameters.fit_intercept
            weights.scales = self.loss.fill_scales(scales, fit_intercept, dtype)

    def _has_counted(self, weights: Weights) -> bool:
        """Return whether the training set is the one that these weights counted last."""
        statistics = self.training_set.statistics
        if weights.digest is not None:
            return weights.digest == statistics.digest
        counts = weights.counts[statistics.features]  # without a digest, only the counts can tell
        return np.array_equal(counts, statistics.counts) and counts.sum() == weights.counts.sum()
