"""Mini-batch SGD in NumPy, for any model's `forward` and `backward`."""

from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.models.own import NotFiniteError
from handfm.reference.batch import Batch
from handfm.reference.training import Rule, apply_updates
from handfm.solvers import scoring
from handfm.solvers.hyperparameters import MiniBatchHyperparameters
from handfm.solvers.sgd import Sgd, Stepper
from handfm.solvers.weights import INITIALIZATION, Weights

SHARED_UNIT = 0.3  # every row moves a shared block, so it takes smaller steps than a feature's


class MiniBatchSgd(Sgd):
    """A step follows the sum of the gradients that `Sgd` would take one by one."""

    hyperparameters: MiniBatchHyperparameters

    def stepper(self, rule: Rule, chunk: Examples) -> Stepper:
        return lambda visits, masks: self._step(rule, chunk.take(visits), masks)

    def _step(self, rule: Rule, examples: Examples, masks: Array | None) -> float:
        """Update the weights from one mini-batch, and return its summed loss."""
        weights, model = self.weights, self.weights.model
        batch = scoring.batch_of(weights, examples.rows)
        weights.steps += 1
        with np.errstate(all="ignore"):
            dropout = {} if masks is None else {"mask": masks}
            raw, cache = model.reference.forward(weights.params, batch, **dropout)
            losses, d_score = weights.loss.value_and_derivative(
                weights.offset + weights.gain * raw, examples.y
            )
            if not np.isfinite(losses).all():
                raise self._not_finite(cache)
            d_raw = (weights.gain * examples.weight * d_score.T).T
            gradients = model.reference.backward(weights.params, batch, cache, d_raw)
            self._descend(rule, batch, gradients)
        return float(examples.weight @ losses)

    def _descend(self, rule: Rule, batch: Batch, gradients: dict[str, Array]) -> None:
        # Sorted by feature, the entries of one feature are a run, which `reduceat` sums.
        entries = np.flatnonzero(batch.x)
        entries = entries[np.argsort(batch.j.ravel()[entries], kind="stable")]
        j = batch.j.ravel()[entries]
        starts = np.flatnonzero(np.diff(j, prepend=-1))
        features, counts = j[starts], np.diff(starts, append=len(j))

        updates: list[Any] = []
        for name, theta in self.weights.params.items():
            gradient, unit = gradients[name], rule.unit[name]
            if name not in self.weights.model.per_feature:
                updates.append((name, ..., gradient + 0.0, unit))  # a copy: it may be a parameter
            elif len(features):
                if gradient.ndim > theta.ndim:
                    by_entry = gradient.reshape(-1, *theta.shape[1:])[entries]
                    gradient = np.add.reduceat(by_entry, starts, axis=0)
                else:
                    gradient = gradient[features]
                column = (-1,) + (1,) * (theta.ndim - 1)
                l2 = (counts * rule.l2[name][features]).reshape(column)
                unit = unit[features].reshape(column)
                updates.append((name, features, gradient + l2 * theta[features], unit))
        apply_updates(self.weights.params, rule, self.weights.steps, updates)

    def _not_finite(self, cache: Any) -> ValueError:
        return self.divergence()


class OwnModelSgd(MiniBatchSgd):
    """For a user's own model, of which only the three functions are known."""

    description = "a model of your own, which has its own initialization and formula"
    refuses = ("init_std", "fit_intercept", "fit_linear", "linear_only", "n_jobs", "n_draws")

    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        weights = self.weights
        if (
            earlier is None
            and self.hyperparameters.optimizer != "sgd"
            and not self.loss.has_classes
        ):
            # The model's bias is unknown, so its score is shifted and scaled from outside.
            weights.offset = weights.loss.best_constant(weights.scales)
            weights.gain = weights.scales.target
        if earlier is None or any(v is not earlier.params[k] for k, v in weights.params.items()):
            shape = len(weights.counts), weights.n_fields, self.model.n_factors
            for name, theta in weights.model.reference.start(
                weights.rng(INITIALIZATION), *shape
            ).items():
                if earlier is not None:
                    theta[(*map(slice, earlier.params[name].shape), ...)] = earlier.params[name]
                weights.params[name][...] = theta

    def linear_baseline(self) -> None:
        """There is none, because it is unknown which of the model's terms are interactions."""

    def calibrate_intercept(self) -> None:
        """Do nothing, because it is unknown which block is the bias."""

    def rule(self) -> Rule:
        weights = self.weights
        rule = super().rule()
        shared = np.array(1.0 if self.hyperparameters.optimizer == "sgd" else SHARED_UNIT)
        units, l2 = dict.fromkeys(weights.params, shared), dict.fromkeys(weights.params, 0 * shared)
        for name in weights.model.per_feature:
            like = "w" if weights.params[name].ndim == 1 else "V"
            units[name], l2[name] = rule.unit[like], rule.l2[like]
        return Rule(rule.optimizer, rule.learning_rate, rule.state, l2, units)

    def rows_per_call(self, chunk: Examples, order: Array) -> int:
        if self.hyperparameters.batch_size != "auto":
            return int(self.hyperparameters.batch_size)
        # Take at least a hundred steps in an epoch, and long rows only a few at a time.
        longest = self.training_set.statistics.longest
        most = 50 * scoring.BATCH_WORK // self.weights.model.memory(self.weights.params, longest)
        return max(min(len(order) // 100, 256, most), 4)

    def _not_finite(self, cache: Any) -> ValueError:
        """Huge parameters mean divergence. With ordinary ones, the fault is in `forward`."""
        sizes = {name: np.abs(theta).max(initial=0) for name, theta in self.weights.params.items()}
        if self.weights.steps > 1 and not all(size < 100 for size in sizes.values()):
            return self.divergence()
        cached = cache.items() if isinstance(cache, dict) else ()
        found = [k for k, v in cached if isinstance(v, np.ndarray) and np.isnan(v).any()]
        return NotFiniteError(
            "forward gave a score that is NaN, or too large for the loss"
            + (f", and its cache has NaN in {found[0]!r}" if found else "")
            + ". Look for a division by zero, which padding (x = 0) can cause, or lower "
            f"{setting('learning_rate')}."
        )
