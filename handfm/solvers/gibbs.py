"""Gibbs sampling: each parameter in turn is drawn, and so are the priors and the noise."""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from handfm.data.layout import aligned_copy, padded
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.losses import Loss
from handfm.models.base import Model
from handfm.reference import gibbs
from handfm.reference.coordinates import Prior
from handfm.reference.fm import INIT_STD
from handfm.solvers import draws
from handfm.solvers.base import DivergenceError, Metrics
from handfm.solvers.hyperparameters import Hyperparameters
from handfm.solvers.priors import ColumnPriors
from handfm.solvers.progress import Progress
from handfm.solvers.supervised import SupervisedSolver
from handfm.solvers.sweeps import BLOCKS, ONLY_FOR_SGD, Sweeps, overflow, require_closed_form
from handfm.solvers.weights import INITIALIZATION, ORDER, Draw, Weights

OVERRELAXATION = 0.75  # ρ. With it, 100 sweeps predict about as well as 200 plain ones
RARE_COUNT = 3  # rows
ANNEALING = (64, 16, 4)  # the temperatures, which divide the precision of the noise
BIAS_STD = 10.0  # of w0's prior, where the target's is 1


class Gibbs(SupervisedSolver):
    """The chain's whole state is `weights.params`: a sweep first draws the rest from them."""

    description = "Gibbs sampling, which learns its priors and runs every sweep on one thread"
    refuses = (
        *ONLY_FOR_SGD,
        *("l2_linear", "l2_factors", "init_std"),
        *("validation_fraction", "hold_out", "refit", "patience"),
    )
    needs_all_rows = is_sampler = True

    @classmethod
    def check(cls, hyperparameters: Hyperparameters, model: Model, loss: Loss) -> None:
        require_closed_form("gibbs", model, loss)
        n_draws, n_sweeps = hyperparameters.n_draws, hyperparameters.max_epochs
        if n_draws != "auto" and int(n_draws) > n_sweeps and not hyperparameters.warm_start:
            raise ValueError(
                f"{setting('n_draws', n_draws)} needs as many sweeps, and there are "
                f"{n_sweeps}. Raise {setting('max_epochs')}."
            )

    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        """Continue the earlier chain if these are its rows. Otherwise begin one where it ended."""
        from scipy.special import ndtri

        weights, loss = self.weights, self.weights.loss
        if earlier is not None:
            last = earlier.draws[-1]  # not its `params`, which Ctrl-C may have left half swept
            for name, theta in last.params.items():
                known: Any = (*map(slice, theta.shape), ...)
                weights.params[name][known] = theta
            is_same = earlier.digest == weights.digest and not len(new_features)
            V = last.params["V"]
            if is_same and V.shape == weights.params["V"].shape and not V[~weights.paired].any():
                self._require_room(last.sweep)
                weights.draws = earlier.draws
                return
        elif self.hyperparameters.fit_intercept:
            best = loss.best_constant(weights.scales)
            weights.params["w0"][...] = (
                ndtri(loss.inverse_link(np.array(best))) if loss.is_binary else best
            )
        weights.params["V"][self.training_set.linear_only] = 0
        self._require_room(0)
        shape = len(weights.counts), weights.n_fields, self.model.n_factors
        rng = weights.rng(INITIALIZATION)
        V = self.model.reference.start(rng, *shape)["V"] / INIT_STD
        # Rare features tell little about their prior, so the chain is slow to leave a w that begins
        # too small, or a V that has taken over part of w's work.
        rarity = RARE_COUNT / (RARE_COUNT + weights.counts)
        V.T[...] *= 1 - rarity
        for name, theta in {"V": V, "w": rng.normal(0, 1 + 2 * rarity)}.items():
            is_unset = weights.params[name] == 0
            weights.params[name][is_unset] = self.priors.scaled(name, theta)[is_unset]
        # At a high temperature, only frequent features can move. So they take the effects that they
        # share with rare ones, as a region does with its users, and a new user inherits those.
        with np.errstate(all="ignore"):
            for temperature in ANNEALING if earlier is None else ():
                self.sweep(rng, self.sweeps.y, temperature)
        weights.draws = (self._draw(0, weights.scales.target),)

    def epoch(self, progress: Progress) -> Metrics:
        """Make one sweep, and return the loss of its draw alone."""
        weights = self.weights
        with np.errstate(all="ignore"):
            mean_loss, noise_std = self.sweep(weights.rng(ORDER), self.sweeps.y)
        if not (np.isfinite(mean_loss) and weights.are_finite()):
            raise self.divergence()
        latest = self._draw(weights.draws[-1].sweep + 1, noise_std)
        weights.draws = draws.thinned([*weights.draws, latest], self.hyperparameters.n_draws)
        progress.advance(self.n_rows)
        return self.training_metrics(mean_loss)

    def sweep(
        self, rng: np.random.Generator, y: Array, temperature: float = 1
    ) -> tuple[float, float]:
        """Draw everything once. Return the mean loss, and the noise's standard deviation."""
        from scipy.special import log_ndtr

        sweeps, scales, is_binary = self.sweeps, self.weights.scales, self.weights.loss.is_binary
        scores, weight = sweeps.scores(), self._weight
        targets = self._hidden_targets(rng, scores, y) if is_binary else y
        e = np.subtract(targets, scores, out=np.empty_like(weight))  # in the model's precision
        alpha = 1.0 if is_binary else gibbs.draw_noise_precision(rng, e / scales.target, weight)
        noise_std = scales.target / math.sqrt(alpha)
        for name in BLOCKS:
            self.priors.draw(rng, name, self.weights.params[name], sweeps.priors[name])
            sweeps.noise[name][...] = rng.standard_normal(sweeps.noise[name].shape, np.float32)
        w0: Prior | None = Prior(0.0 if is_binary else scales.mean, (BIAS_STD * scales.target) ** 2)
        w0 = w0 if self.hyperparameters.fit_intercept else None
        e = sweeps.run(e, weight * (noise_std**-2 / temperature), w0, rng.normal(), OVERRELAXATION)
        if is_binary:
            return -float(np.average(log_ndtr(y * (targets - e)), 0, weight)), noise_std
        return float(weight @ (e / noise_std) ** 2 / weight.sum()) * noise_std**2 / 2, noise_std

    def validation_scores(self, rows: Rows) -> Array:
        """Return what the kept draws predict together. Each draw scores the rows only once."""
        weights, known = self.weights, self._predictions
        for sweep in known.keys() - {draw.sweep for draw in weights.draws}:
            del known[sweep]
        for draw in weights.draws:
            if draw.sweep not in known:
                scores = draws.scores_of(draw, weights, rows, self.hyperparameters)
                known[draw.sweep] = (
                    draws.probabilities(scores) if weights.loss.is_binary else scores
                )
        mean = reduce(np.add, known.values()) / len(known)
        return draws.log_odds(mean) if weights.loss.is_binary else mean

    def divergence(self) -> DivergenceError:
        return overflow("gibbs")

    @cached_property
    def sweeps(self) -> Sweeps:
        return Sweeps(self.weights, self.training_set, self.hyperparameters.backend)

    @cached_property
    def priors(self) -> ColumnPriors:
        ((rows, _, _),) = self.training_set
        return ColumnPriors(
            self.weights, rows, self.training_set.feature_fields, self.hyperparameters.fit_linear
        )

    @cached_property
    def _predictions(self) -> dict[int, Array]:
        return {}

    @cached_property
    def _weight(self) -> Array:
        """The sample weights, scaled to add up to as many equal rows as they are worth."""
        weight = self.sweeps.weight / self.sweeps.weight.max()
        return (weight * (weight.sum() / (weight @ weight))).astype(self.weights.counts.dtype)

    def _hidden_targets(self, rng: np.random.Generator, scores: Array, y: Array) -> Array:
        """A row of weight n needs the mean of n draws. One draw is given that mean's variance."""
        from scipy.special import log_ndtr

        z = gibbs.draw_hidden_targets(rng, scores, y)
        if np.ptp(self._weight) == 0:
            return z
        mean = scores + y * np.exp(-(scores**2) / 2 - log_ndtr(y * scores)) / math.sqrt(2 * math.pi)
        return mean + (z - mean) / np.sqrt(np.maximum(self._weight, 1e-12))

    def _draw(self, sweep: int, noise_std: float) -> Draw:
        params = self.weights.params
        copies = {name: aligned_copy(params[name]) for name in BLOCKS}
        return Draw(sweep, {"w0": params["w0"].copy(), **copies}, noise_std, {})

    def _require_room(self, sweeps_done: int) -> None:
        V, hyperparameters = self.weights.params["V"], self.hyperparameters
        count = draws.n_kept(hyperparameters.n_draws, sweeps_done + hyperparameters.max_epochs)
        require_memory(
            # Saving the draws, or `factors_`, copies them. A sweep has arrays of V's size too.
            (2 * count + 6) * len(V) * (padded(V[0].size) + 1) * V.itemsize,
            f"Keeping {count:,} draws of factors of shape {' × '.join(f'{n:,}' for n in V.shape)}",
            f"Reduce {setting('n_draws')} or {setting('n_factors')}, or use "
            f"{setting('solver', 'als')}, which keeps one model.",
        )
