"""Alternating least squares: each parameter in turn is set to its best value, in closed form."""

from functools import cached_property

import numpy as np

from handfm.losses import Loss
from handfm.models.base import Model
from handfm.reference.coordinates import Prior
from handfm.solvers import defaults
from handfm.solvers.base import DivergenceError, Metrics, Stages
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.progress import Progress
from handfm.solvers.sgd import Sgd
from handfm.solvers.sweeps import ONLY_FOR_SGD, Sweeps, overflow, require_closed_form

LEAST_PENALTY = 1e-6  # on a parameter of size 1. With no penalty, rounding could decide its value


class Als(Sgd):
    """Minimizes what SGD does, with the same initialization and the same penalties."""

    description = "ALS, which takes no steps and runs on one thread"
    refuses = (*ONLY_FOR_SGD, "n_draws")
    needs_all_rows = True
    optimizer = "sgd"  # which has no state

    @classmethod
    def check(cls, hyperparameters: Hyperparameters, model: Model, loss: Loss) -> None:
        require_closed_form("als", model, loss)

    @cached_property
    def sweeps(self) -> Sweeps:
        return Sweeps(self.weights, self.training_set, self.hyperparameters.backend)

    def end_of_refit(self) -> Stages:
        """A sweep uses all the rows at once, so it leaves no noise to remove."""
        yield from ()

    def epoch(self, progress: Progress) -> Metrics:
        """Make one sweep, on a quadratic upper bound that touches the loss at the current scores.

        The squared loss is its own bound. For any other, lowering the bound lowers the loss.
        """
        weights, sweeps, loss = self.weights, self.sweeps, self.weights.loss
        with np.errstate(all="ignore"):
            scores = sweeps.scores()
            e = -loss.value_and_derivative(scores, sweeps.y)[1] / loss.curvature  # GIBBS.13
            loss_unit = defaults.loss_unit(weights, self.hyperparameters)
            precision = sweeps.weight * loss.curvature / loss_unit
            scores += e - sweeps.run(e, precision, self._set_priors(), 0.0, rho=0.0)
            mean_loss = float(np.average(loss.excess(scores, sweeps.y), weights=sweeps.weight))
        if not (np.isfinite(mean_loss) and weights.are_finite()):
            raise self.divergence()
        progress.advance(len(scores))
        return self.training_metrics(mean_loss)

    def divergence(self) -> DivergenceError:
        return overflow("als")

    def _set_priors(self) -> Prior | None:
        """A penalty of ½λθ² in each of n rows is a prior of variance 1 / (nλ). Return w0's."""
        rule, statistics = self.rule(), self.training_set.statistics
        used, counts = statistics.seen, statistics.counts[statistics.counts > 0]
        for name, prior in self.sweeps.priors.items():
            unit = rule.unit[name][used].astype(float)
            penalty = np.maximum(counts * rule.l2[name][used], LEAST_PENALTY / unit**2)
            moves = unit > 0
            prior.mean[used[moves]] = 0
            prior.variance.T[..., used[moves]] = 1 / penalty[moves]
        w0_std = float(rule.unit["w0"]) / LEAST_PENALTY
        return Prior(self.weights.scales.mean, w0_std**2) if w0_std else None
