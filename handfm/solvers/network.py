"""Mini-batch training for a model with a neural network: its defaults, and weight averaging."""

from dataclasses import replace
from typing import Any

import numpy as np

from handfm.data.examples import Examples
from handfm.data.rows import Array
from handfm.models.fm import Linear
from handfm.reference import optimizers
from handfm.reference.training import Rule
from handfm.solvers import defaults, scoring
from handfm.solvers.base import Metrics, Solver, Stages
from handfm.solvers.hyperparameters import NetworkHyperparameters
from handfm.solvers.minibatch import MiniBatchSgd
from handfm.solvers.progress import Progress
from handfm.solvers.sgd import Sgd, Stepper
from handfm.solvers.weights import INITIALIZATION, Weights, in_blocks

LEARNING_RATES = {"sgd": 0.001, "adagrad": 0.03, "adam": 0.005}
INIT_STD = 0.6  # of a frequent feature's V. A rare one begins smaller, as few steps can undo it
KNOT_UNIT = 0.2  # knots learn more slowly than their column's trend, or they would fit noise first
LINEAR_UNIT, RARE_GAIN = 0.3, 30  # w's steps, and the most that a rare feature's are enlarged
FACTOR_PRIOR = 9.0  # each V's total penalty, over all of its rows
RARE_PRIOR = 120.0  # is added for each entry in a row, where nothing would stop overfitting
SNAPSHOTS = 8  # how often in an epoch the weights are decayed and their average is updated
AVERAGED_EPOCHS = 5  # about how far back the average reaches


class NetworkSgd(MiniBatchSgd):
    """The steps are noisy, so `weights.params` is an exponential moving average of where they go.

    `weights.lead` is how far the steps are ahead of that average. An epoch begins from there.
    """

    hyperparameters: NetworkHyperparameters

    description = "a model with a network"

    @property
    def learning_rate(self) -> float:
        rate = self.hyperparameters.learning_rate
        return LEARNING_RATES[self.optimizer] if rate == "auto" else float(rate)

    @property
    def batch_size(self) -> int:
        """An "auto" batch gives an epoch a hundred steps, as far as BLAS stays efficient."""
        size = self.hyperparameters.batch_size
        return min(max(self.n_rows // 100, 32), 256) if size == "auto" else int(size)

    def rows_per_call(self, chunk: Examples, order: Array) -> int:
        return self.batch_size

    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        super().initialize_params(new_features, earlier)
        if earlier is None or earlier.digest != self.weights.digest:
            self.weights.lead = {}  # it covers only the features of the earlier rows

    def initialize_factors(self, features: Array) -> None:
        """Knots stay at 0, so that a smooth column begins as its trend alone."""
        weights, given = self.weights, self.hyperparameters
        V, rng = weights.params["V"], weights.rng(INITIALIZATION)
        for chosen in in_blocks(V, np.setdiff1d(features, self.training_set.knots)):
            shares = np.minimum(2 * weights.counts[chosen] / self._rows_so_far(), 1)
            std = INIT_STD * shares if given.init_std == "auto" else given.init_std
            initial = rng.standard_normal((len(chosen), V.shape[1]), np.float32)
            V[chosen] = initial * (std / self._value_units(chosen))[:, None]

    def rule(self) -> Rule:
        weights, given, rates = self.weights, self.hyperparameters, self.weights.rates
        features, is_plain = self.training_set.statistics.seen, given.optimizer == "sgd"
        y_unit, sizes = defaults.score_unit(weights, given), self._value_units(features)
        counts = np.maximum(weights.counts[features], 1)
        V_unit = np.where(np.isin(features, self.training_set.knots), KNOT_UNIT, 1) / sizes
        # A step moves only its own rows' features, so those that few batches have move further.
        gain = np.clip(np.sqrt(self._rows_so_far() / self.batch_size / counts), 1, RARE_GAIN)

        V_prior = np.full(len(features), FACTOR_PRIOR)
        if self.may_overfit:  # a few rare features identify a row, and would memorize it
            V_prior += RARE_PRIOR * weights.scales.entries / (1 + counts / defaults.USUAL_COUNT)

        def l2(value: Any, prior: Any) -> Any:
            if value == "auto":
                return prior * sizes**2 / counts
            return value if is_plain else value / weights.scales.weight

        with np.errstate(over="ignore"):  # absurd values end as divergence
            w_unit = LINEAR_UNIT * gain * y_unit * V_unit
            rates[features, 0] = given.fit_linear * (1 if is_plain else w_unit)
            rates[features, 1] = weights.paired[features] * (1 if is_plain else V_unit)
            rates[features, 2] = l2(given.l2_linear, defaults.LINEAR_PRIOR) / y_unit**2
            rates[features, 3] = l2(given.l2_factors, V_prior)
        shared = self.model.shared_units(y_unit, weights.n_fields)
        units: dict[str, Any] = dict.fromkeys(shared, 1.0) if is_plain else shared
        units |= {"w0": y_unit * given.fit_intercept, "w": rates[:, 0], "V": rates[:, 1]}
        units = {name: np.asarray(unit) for name, unit in units.items()}
        l2s = dict.fromkeys(units, np.array(0.0)) | {"w": rates[:, 2], "V": rates[:, 3]}
        optimizer = getattr(optimizers, given.optimizer)
        return Rule(optimizer, self.learning_rate, weights.state, l2s, units)

    def epoch(self, progress: Progress) -> Metrics:
        weights, seen = self.weights, self.training_set.statistics.seen
        self._where = {n: seen if n in self.model.per_feature else ... for n in weights.params}
        self._average = {n: np.array(weights.params[n][at]) for n, at in self._where.items()}
        self._n_visits = self._n_snapshots = 0
        for name, lead in weights.lead.items():
            weights.params[name][self._where[name]] += lead
        try:
            return super().epoch(progress)
        finally:
            weights.lead = {}
            for name, at in self._where.items():
                weights.lead[name] = np.asarray(weights.params[name][at] - self._average[name])
                weights.params[name][at] = self._average[name]

    def stepper(self, rule: Rule, chunk: Examples) -> Stepper:
        weights, longest = self.weights, scoring.longest_row(self.weights, chunk.rows)
        if self.hyperparameters.backend == "numpy":
            return super().stepper(rule, chunk)
        most_features = min(self.batch_size * longest, len(weights.counts))
        options = rule, self.loss.name, most_features
        trainer = scoring.kernels(self.model.driver).Trainer(weights.params, *options)

        def kernel_step(visits: Array, masks: Array | None) -> float:
            weights.steps += 1
            return trainer.run(chunk, visits, masks, weights.steps - 1)

        return kernel_step

    def after_steps(self, n_rows: int) -> None:
        """Decay the weights and update their average, a few times in each epoch."""
        weights, before = self.weights, self._n_visits * SNAPSHOTS // self.n_rows
        self._n_visits += n_rows
        if not (n_due := self._n_visits * SNAPSHOTS // self.n_rows - before):
            return
        self._n_snapshots += 1
        # On new rows the average begins again, and soon forgets its first snapshots.
        rate = n_due / SNAPSHOTS / AVERAGED_EPOCHS if weights.lead else 3 / (self._n_snapshots + 2)
        # A few more rows are a small part of an epoch, and a target with less noise needs less.
        epochs = n_due / SNAPSHOTS * self.n_rows / self._rows_so_far() * weights.unexplained
        kept = (1 - self.hyperparameters.weight_decay) ** (epochs * (1 + self.may_overfit))
        with np.errstate(all="ignore"):  # the epoch looks for divergence
            for name in self.model.decayed_blocks:
                weights.params[name][self._where[name]] *= kept
            for name, average in self._average.items():
                average += rate * (weights.params[name][self._where[name]] - average)  # DEEP.13

    def make_linear_baseline(self) -> Solver | None:
        if self.model.score_shape:
            return None  # its kernel has only one score
        given = replace(self.hyperparameters, optimizer="adagrad", learning_rate="auto")
        return Sgd(given, self.training_set, self.validation_set, Linear(n_factors=1), self.loss)

    def finish(self, chosen: Solver) -> None:
        super().finish(chosen)
        if chosen is not self:
            self.initialize_shared()  # a new network adds nothing to the score
        if self.hyperparameters.early_stopping:  # the parameters may be those of an earlier epoch
            self.weights.lead = {}

    def end_of_refit(self) -> Stages:
        """The average has no noise for a slower epoch to remove."""
        if self.hyperparameters.fit_intercept and not self.model.score_shape:
            self.calibrate_intercept()
        yield from ()

    def _rows_so_far(self) -> float:
        """`scales` counts only the first rows, and the commonest feature is in most of the rest."""
        counts = self.weights.counts[self.training_set.statistics.seen]
        return max(self.weights.scales.rows, self.n_rows, float(counts.max(initial=1)))

    def _value_units(self, features: Array) -> Array:
        """The encoder has scaled a table's values, and plain SGD takes the data as it is."""
        magnitudes = self.weights.magnitudes[features]
        is_scaled = len(self.training_set.knots) or self.optimizer == "sgd"
        return np.ones_like(magnitudes) if is_scaled else magnitudes
