"""SGD's epochs, for every model, loss and backend."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.models.fm import Linear
from handfm.reference.training import Rule
from handfm.solvers import scoring
from handfm.solvers.base import DivergenceError, Solver
from handfm.solvers.progress import Progress
from handfm.solvers.sgd import defaults, steps
from handfm.solvers.weights import DROPOUT, ORDER, SHARED_START, Weights


class Sgd(Solver):
    """One step for each row."""

    description = "SGD"

    @classmethod
    def optimizer(cls, settings: Any) -> str:
        return settings.optimizer

    def start(self, new_features: Array, earlier: Weights | None) -> None:
        """A feature's V is drawn only now, so one that no training row has stays at zero."""
        weights, settings = self.weights, self.settings
        if earlier is None:
            if settings.fit_intercept:
                weights.params["w0"][...] = weights.loss.best_constant(weights.scales)
            sizes = weights.scales.pairs, defaults.score_unit(weights, settings)
            weights.model.start_shared(weights.params, weights.rng(SHARED_START), *sizes)
        elif weights.model.field_aware and weights.n_fields > earlier.n_fields:
            known = np.flatnonzero((earlier.counts > 0) & weights.paired[: len(earlier.counts)])
            defaults.start_factors(weights, settings, known, earlier.n_fields)
        defaults.start_factors(weights, settings, new_features)
        weights.params["V"][self.survey.unpaired] = 0

    def pretrain(self) -> None:
        weights = self.weights
        model, epochs = weights.model.pretraining(self.settings)
        if not epochs:
            return
        names = model.shapes(1, 1, weights.sizes)
        simpler = replace(weights, model=model, cache={})
        simpler.params = {name: weights.params[name] for name in names}
        simpler.state = {name: weights.state[name] for name in names}
        unit = defaults.score_unit(weights, self.settings)
        rescale = model.factor_unit(unit) / weights.model.factor_unit(unit)
        simpler.params["V"] *= rescale
        try:
            replace(self, weights=simpler).run_epochs(epochs, f"{model.name.upper()} epoch")
        finally:
            simpler.params["V"] /= rescale
            simpler.reset_optimizer()

    def without_pairs(self) -> Solver | None:
        """No pairs is the strongest penalty on V, so it is tried if the penalty is ours to choose.

        Dropping V from a trained model would not do. Its pairs have taken over part of w's work,
        and they overfit long before the w of rare features has been learnt.
        """
        weights, settings = self.weights, self.settings
        has_pairs = weights.paired[weights.counts > 0].any()
        if not (settings.l2_factors == "auto" and settings.fit_linear and has_pairs):
            return None
        shape, dtype = (len(weights.counts), 1), weights.counts.dtype
        new = Weights.zeros(
            Linear(), weights.loss, {"n_factors": 1}, shape, dtype, weights.optimizer
        )
        new.seed, new.scales = weights.seed, weights.scales
        new.counts, new.magnitudes, new.paired[...] = weights.counts, weights.magnitudes, False
        if settings.fit_intercept:
            new.params["w0"][...] = weights.loss.best_constant(weights.scales)
        return replace(self, weights=new)

    def settle(self) -> None:
        """Take out the noise of the last steps, which leave the model leaning to the last rows."""
        if self.settings.learning_rate == "auto":
            progress = Progress(self.settings.verbose, self.survey.n_rows, 1, may_stop=False)
            self.epoch(progress, "all rows, settling", defaults.SETTLING_PACE)
            progress.end_epoch("all rows, settling", {})
        if self.settings.fit_intercept:
            self._calibrate()

    def _calibrate(self) -> None:
        """Newton's method on w0 alone. Where its slope is 0, the mean prediction is the mean y."""
        loss, scales = self.weights.loss, self.weights.scales
        unit, nudge = scales.target, 1e-3 * scales.target
        for _ in range(defaults.NEWTON_STEPS):
            # One more row's curvature keeps w0 still where every row is already certain.
            slope, curvature = 0.0, scales.weight * scales.noise**2 / loss.dispersion(scales)
            for rows, y, weight in self.chunks:
                scores = self.scores(rows)
                here, near = (
                    weight @ loss.value_and_slope(s, y)[1] for s in (scores, scores + nudge)
                )
                slope, curvature = slope + here, curvature + (near - here) / nudge
            step = np.clip(slope / curvature, -unit, unit)
            self.weights.params["w0"] -= step
            if abs(step) < 0.05 * unit:  # the next would be about its square
                return

    def epoch(self, progress: Progress, label: str, pace: float = 1.0) -> float:
        """Each row's loss is taken just before its step. `pace` multiplies the learning rate."""
        weights, settings = self.weights, self.settings
        model, params = weights.model, weights.params
        if settings.optimizer != weights.optimizer:
            raise ValueError("optimizer can't change during a fit. Change it between two fits.")
        rule = self._rule()
        rule.learning_rate *= pace
        order_rng, dropout_rng = weights.rng(ORDER), weights.rng(DROPOUT)
        summed_loss, summed_weight = 0.0, 0.0
        for chunk in self.chunks:
            chunk = chunk._replace(weight=chunk.weight / defaults.loss_unit(weights, settings))
            step_through, n = self._stepper(rule, chunk), len(chunk.rows)
            order = order_rng.permutation(n) if settings.shuffle else np.arange(n)
            for part in self._slices(chunk, order):
                visits = order[part]
                masks = model.dropout_masks(settings, params, dropout_rng, len(visits))
                summed_loss += step_through(visits, masks)
                if not math.isfinite(summed_loss):
                    raise self.divergence()
                progress.advance(label, len(visits))
            summed_loss -= float(np.sum(chunk.weight * weights.loss.floor(chunk.y)))
            summed_weight += float(chunk.weight.sum())
        if not weights.are_finite(self.survey.features):  # where no later row looked
            raise self.divergence()
        return summed_loss / summed_weight

    def margin(self, epoch: int, n_valid: int) -> float:
        return defaults.epoch_margin(epoch, n_valid)

    def divergence(self) -> DivergenceError:
        rate = defaults.learning_rate(self.settings)
        return DivergenceError(
            f"Training diverged in epoch {self.weights.epochs + 1}, with "
            f"{setting('learning_rate', rate)} and {setting('optimizer', self.settings.optimizer)}"
            ". Scale the columns and the target to about 1 (a table and the default optimizer do "
            f"that for you), or lower {setting('learning_rate')}."
        )

    def _rule(self) -> Rule:
        return defaults.rule(self.weights, self.settings, self.survey.features)

    def _stepper(self, rule: Rule, chunk: Examples) -> steps.Stepper:
        return steps.stepper(self.weights, rule, chunk, self.settings)

    def _slices(self, chunk: Examples, order: Array) -> list[slice]:
        indptr, some = chunk.rows.indptr, order[:: len(order) // 10_000 + 1]  # enough for a mean
        work = self.weights.model.work(self.weights.params, indptr[some + 1] - indptr[some])
        budget = scoring.SLICE_WORK * scoring.n_threads(self.settings.n_jobs)
        size = max(int(budget / work.mean()), 1)
        return [slice(start, start + size) for start in range(0, len(order), size)]
