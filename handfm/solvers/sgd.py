"""Stochastic gradient descent: one step for each row, for every model, loss and backend."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.models.fm import Linear
from handfm.reference.training import Rule, train_row
from handfm.solvers import defaults, scoring
from handfm.solvers.base import DivergenceError, Metrics, Solver, Stages
from handfm.solvers.cold_start import calibrate_unseen
from handfm.solvers.progress import Progress
from handfm.solvers.supervised import SupervisedSolver
from handfm.solvers.weights import DROPOUT, ORDER, SHARED_INITIALIZATION, THREADS, Weights

# Given the rows to visit and their dropout masks, it takes their steps and returns their loss.
Stepper = Callable[[Array, Array | None], float]

RUNAWAY = 100  # a loss this many times the initial one is divergence, even while it is finite
NEWTON_STEPS = 5  # at most, to calibrate w0. One is nearly always enough


class Sgd(SupervisedSolver):
    """`defaults.py` gives each parameter its learning rate and its L2 penalty."""

    description = "SGD"
    rate_multiplier = 1.0
    loss_limit = math.inf  # a mean loss above this is divergence

    @property
    def optimizer(self) -> str:
        return self.hyperparameters.optimizer

    @property
    def learning_rate(self) -> float:
        return defaults.learning_rate(self.hyperparameters)

    def initialize(self, earlier: Weights | None) -> None:
        super().initialize(earlier)
        (rows, y, _), loss = next(iter(self.training_set)), self.loss
        with np.errstate(all="ignore"):
            # Twice the squared loss is the squared error, which compares with the variances below.
            initial = 2 * float(np.mean(loss.excess(self.scores(rows[:256]), y[:256])))
        # That sample may miss an outlier, which the variance does not.
        usual = loss.dispersion(self.weights.scales), self.training_set.statistics.variance
        self.loss_limit = RUNAWAY * max(*usual, initial)

    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        """Only features that have rows get a random V, so an unseen feature adds nothing."""
        weights, hyperparameters = self.weights, self.hyperparameters
        if earlier is None:
            if hyperparameters.fit_intercept:
                weights.params["w0"][...] = self.loss.best_constant(weights.scales)
            self.initialize_shared()
        elif weights.params["V"].ndim == 3 and weights.n_fields > earlier.n_fields:
            known = np.flatnonzero((earlier.counts > 0) & weights.paired[: len(earlier.counts)])
            defaults.initialize_factors(weights, hyperparameters, known, earlier.n_fields)
        if self.model.has_interactions:
            self.initialize_factors(new_features)
        else:
            weights.paired[...] = False
        weights.params["V"][self.training_set.linear_only] = 0

    def initialize_shared(self) -> None:
        weights, unit = self.weights, defaults.score_unit(self.weights, self.hyperparameters)
        about = weights.rng(SHARED_INITIALIZATION), weights.scales, unit, weights.n_fields
        for name, theta in self.model.initialize_shared(*about).items():
            weights.params[name][...] = theta

    def initialize_factors(self, features: Array) -> None:
        defaults.initialize_factors(self.weights, self.hyperparameters, features)

    def epoch(self, progress: Progress) -> Metrics:
        """Visit every row once. Each row's loss is taken just before its step."""
        weights, hyperparameters = self.weights, self.hyperparameters
        if self.optimizer != weights.optimizer:
            raise ValueError("optimizer can't change during a fit. Change it between two fits.")
        rule = self.rule()
        rule.learning_rate *= self.rate_multiplier
        order_rng, dropout_rng = weights.rng(ORDER), weights.rng(DROPOUT)
        loss_unit = defaults.loss_unit(weights, hyperparameters)
        summed_loss, summed_weight = 0.0, 0.0
        for chunk in self.training_set:
            chunk = chunk._replace(weight=chunk.weight / loss_unit)
            take_steps, n = self.stepper(rule, chunk), len(chunk.rows)
            order = order_rng.permutation(n) if hyperparameters.shuffle else np.arange(n)
            size = self.rows_per_call(chunk, order)
            for visits in (order[start : start + size] for start in range(0, n, size)):
                masks = weights.model.dropout_masks(dropout_rng, len(visits))
                summed_loss += take_steps(visits, masks)
                if not math.isfinite(summed_loss):
                    raise self.divergence()
                self.after_steps(len(visits))
                progress.advance(len(visits))
            summed_loss -= float(np.sum(chunk.weight * self.loss.floor(chunk.y)))
            summed_weight += float(chunk.weight.sum())
        mean_loss, features = summed_loss / summed_weight, self.training_set.statistics.features
        if mean_loss > self.loss_limit or not weights.are_finite(features):
            raise self.divergence()
        return self.training_metrics(mean_loss)

    def after_steps(self, n_rows: int) -> None:
        """A subclass may act after each call of the stepper."""

    @property
    def may_overfit(self) -> bool:
        """Whether the model has seen these rows before, and nothing will tell it when to stop."""
        is_new = self.weights.epochs == self.epoch_of_new_rows
        return not (self.hyperparameters.early_stopping or is_new)

    def rule(self) -> Rule:
        """Return this epoch's learning rate and penalties."""
        features, given = self.training_set.statistics.features, self.hyperparameters
        return defaults.rule(
            self.weights, given, features, self.may_overfit, self.training_set.knots
        )

    def rows_per_call(self, chunk: Examples, order: Array) -> int:
        """Return how many rows one call of the stepper gets. Ctrl-C has to wait for that call."""
        indptr, sample = chunk.rows.indptr, order[:: len(order) // 10_000 + 1]
        work = self.weights.model.work(self.weights.params, indptr[sample + 1] - indptr[sample])
        budget = scoring.SLICE_WORK * scoring.n_threads(self.hyperparameters.n_jobs)
        return max(int(budget / work.mean()), 1)

    def stepper(self, rule: Rule, chunk: Examples) -> Stepper:
        """Return the function that takes the steps, on the chosen backend."""
        weights, rows = self.weights, chunk.rows
        longest = scoring.longest_row(weights, rows)
        if self.hyperparameters.backend == "numpy":
            return lambda visits, masks: self._reference_steps(rule, chunk, visits, masks)
        threads = self._thread_assignment(rows)
        options = weights.paired, weights.optimizer, rule, self.loss.name, longest, threads
        trainer = scoring.kernels().Trainer(weights.model.name, weights.params, *options)

        def kernel_steps(visits: Array, masks: Array | None) -> float:
            masks = None if masks is None else masks.astype(weights.counts.dtype)
            summed_loss = trainer.run(chunk, visits, masks, weights.steps)
            weights.steps += len(visits)
            return summed_loss

        return kernel_steps

    def _thread_assignment(self, rows: Rows) -> Any:
        """Assign the rows to threads anew, in the last epoch's memory. One thread needs none."""
        if (size := min(scoring.n_threads(self.hyperparameters.n_jobs), len(rows))) <= 1:
            return None
        threads = self.training_set.cache.get("threads")
        if threads is None or threads.rows is not rows or threads.size != size:
            threads = scoring.kernels("threads").ThreadAssignment(rows, self.weights.counts, size)
            self.training_set.cache["threads"] = threads
        threads.assign(self.weights.rng(THREADS))
        return threads

    def _reference_steps(
        self, rule: Rule, chunk: Examples, visits: Array, masks: Array | None
    ) -> float:
        weights, summed_loss = self.weights, 0.0
        model_and_loss = weights.model.reference, self.loss.value_and_derivative
        with np.errstate(all="ignore"):  # the caller looks for divergence
            for visit, i in enumerate(visits):
                weights.steps += 1
                row = scoring.batch_of(weights, chunk.rows[i : i + 1])
                y, weight = chunk.y[i : i + 1], chunk.weight[i]
                dropout = {} if masks is None else {"mask": masks[visit]}
                summed_loss += train_row(
                    *model_and_loss, weights.params, rule, weights.steps, row, y, weight, **dropout
                )
        for name, theta in weights.params.items():  # the kernels store no subnormal number either
            where = chunk.rows[visits].indices if name in weights.model.per_feature else ...
            theta[where] *= np.abs(theta[where]) >= np.finfo(theta.dtype).tiny
        return summed_loss

    def divergence(self) -> DivergenceError:
        rate = setting("learning_rate", self.learning_rate)
        return DivergenceError(
            f"Training diverged in epoch {self.weights.epochs + 1}, with {rate} and "
            f"{setting('optimizer', self.optimizer)}. Scale the columns and the target to about 1 "
            "(a table and the default optimizer do that for you), or lower "
            f"{setting('learning_rate')}."
        )

    # Before and after the epochs.

    def pretraining(self) -> Stages:
        """Train w0, w and V as a simpler model first, if the model asks for that."""
        if (pretraining := self.model.pretraining()) is None:
            return
        (model, n_epochs), weights = pretraining, self.weights
        names = model.shapes(1, 1)
        simpler = replace(self, model=model, validation_set=None)
        simpler.weights = replace(weights, model=model, cache={})
        simpler.weights.params = {name: weights.params[name] for name in names}
        simpler.weights.state = {name: weights.state[name] for name in names}
        unit = defaults.score_unit(weights, self.hyperparameters)
        rescale = model.factor_unit(unit) / self.model.factor_unit(unit)
        weights.params["V"] *= rescale
        try:
            yield "pretraining", simpler, n_epochs
        finally:
            weights.params["V"] /= rescale
            simpler.weights.reset_optimizer()

    def linear_baseline(self) -> Solver | None:
        """Dropping V is the limit of penalizing it, so it is tried if V's penalty is "auto".

        It must be trained anew, since a trained model's interactions have taken over part of w's
        work, and they overfit long before the w of rare features has been learnt.
        """
        weights, given = self.weights, self.hyperparameters
        has_interactions = weights.paired[weights.counts > 0].any()
        if not (has_interactions and given.l2_factors == "auto" and given.fit_linear):
            return None
        if (baseline := self.make_linear_baseline()) is not None:
            baseline.initialize(None)
        return baseline

    def make_linear_baseline(self) -> Solver | None:
        return replace(self, model=Linear(n_factors=1))

    def finish(self, chosen: Solver) -> None:
        if chosen is not self:
            self.weights.replace_by_linear(chosen.weights)

    def cold_start(self, is_final: bool) -> None:
        has_one_w = self.model.has_kernel and not self.model.score_shape
        if self.has_all_rows and self.hyperparameters.fit_linear and has_one_w:
            with np.errstate(all="ignore"):
                calibrate_unseen(self.weights, self.training_set, self.scores, is_final)

    def end_of_refit(self) -> Stages:
        """Remove the noise of the last steps, which bias the model towards the last rows."""
        if self.hyperparameters.learning_rate == "auto":
            self.rate_multiplier = defaults.DECAY
            yield "decay", self, 1
            self.weights.epochs -= 1  # this extra epoch does not count towards a later warm start
        if self.hyperparameters.fit_intercept:
            self.calibrate_intercept()

    def calibrate_intercept(self) -> None:
        """Run Newton's method on w0 alone. At its minimum, the mean prediction is the mean y."""
        loss, scales = self.loss, self.weights.scales
        unit, h = scales.target, 1e-3 * scales.target  # h is a finite difference's step
        for _ in range(NEWTON_STEPS):
            # If every prediction is certain, the curvature is nearly 0. Starting it at that of
            # one typical row keeps the step small.
            gradient, curvature = 0.0, scales.weight * scales.noise**2 / loss.dispersion(scales)
            for rows, y, weight in self.training_set:
                scores = self.scores(rows)
                here, near = (weight @ loss.value_and_derivative(scores + d, y)[1] for d in (0, h))
                gradient, curvature = gradient + here, curvature + (near - here) / h
            step = np.clip(gradient / curvature, -unit, unit)
            self.weights.params["w0"] -= step
            if abs(step) < 0.05 * unit:  # the next step would be about the square of this one
                return
