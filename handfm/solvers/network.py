"""Mini-batch training for a model with a neural network, whose result is an average over steps."""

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

LEARNING_RATES = {"sgd": 0.001, "adagrad": 0.03, "adam": 0.003}
INIT_STD = 0.3  # of a V that every row has. A rarer one begins smaller, as few steps can undo it
KNOT_UNIT = 0.2  # knots learn more slowly than the trend, or they would fit the noise before it
LINEAR_UNIT = 0.3
FACTOR_PRIOR = 3.0  # each V's total penalty, over all of its rows
SNAPSHOTS = 8  # how often the moving average is updated in an epoch
AVERAGED_EPOCHS = 2.0  # about how far back it reaches
X: Any = {}


class NetworkSgd(MiniBatchSgd):
    """The steps are noisy, so `weights.params` is an exponential moving average of where they go.

    `weights.lead` is how far the steps are ahead of that average. An epoch begins from there.
    """

    hyperparameters: NetworkHyperparameters

    description = "a model with a network"

    def initialize_params(self, new_features: Array, earlier: Weights | None) -> None:
        super().initialize_params(new_features, earlier)
        if earlier is None or earlier.digest != self.weights.digest:
            self.weights.lead = {}  # it covers only the features of the earlier rows

    def initialize_factors(self, features: Array) -> None:
        weights, given = self.weights, self.hyperparameters
        V, rng = weights.params["V"], weights.rng(INITIALIZATION)
        for chosen in in_blocks(V, features):
            shares = np.minimum(2 * weights.counts[chosen] / self._rows_so_far, 1) ** X.get("sp", 1)
            std = INIT_STD * shares if given.init_std == "auto" else given.init_std
            initial = rng.standard_normal((len(chosen), V.shape[1]), np.float32)
            V[chosen] = initial * (std / self._value_units(chosen))[:, None]

    def rule(self) -> Rule:
        """Adam works on each parameter in its unit, in which each has a normal prior."""
        weights, given = self.weights, self.hyperparameters
        features, is_plain = self.training_set.statistics.seen, given.optimizer == "sgd"
        y_unit, sizes = defaults.score_unit(weights, given), self._value_units(features)
        counts = np.maximum(weights.counts[features], 1)
        speeds = np.where(np.isin(features, self.training_set.knots), KNOT_UNIT, 1) / sizes
        speeds, w_unit = (1, 1) if is_plain else (speeds, LINEAR_UNIT * y_unit)

        def l2(value: Any, automatic: Any) -> Any:
            return automatic if value == "auto" else value / weights.scales.weight ** (not is_plain)

        rates = weights.rates
        with np.errstate(over="ignore"):  # absurd values end as divergence
            rates[features, 0] = given.fit_linear * w_unit * speeds
            rates[features, 1] = weights.paired[features] * speeds
            rates[features, 2] = l2(given.l2_linear, defaults.LINEAR_PRIOR * sizes**2 / counts)
            rates[features, 2] /= y_unit**2
            rates[features, 3] = l2(
                given.l2_factors, FACTOR_PRIOR * sizes**2 / counts ** X.get("cp", 1)
            )
        units = self.model.shared_units(y_unit, weights.n_fields)
        l2s = dict.fromkeys(units, 0.0) | {"w0": 0.0, "w": rates[:, 2], "V": rates[:, 3]}
        units = {name: 1.0 if is_plain else unit for name, unit in units.items()}
        own = {"w0": y_unit * given.fit_intercept, "w": rates[:, 0], "V": rates[:, 1]}
        return Rule(
            getattr(optimizers, given.optimizer),
            self.learning_rate,
            weights.state,
            {name: np.asarray(value) for name, value in l2s.items()},
            {name: np.asarray(value) for name, value in (units | own).items()},
        )

    @property
    def learning_rate(self) -> float:
        rate = self.hyperparameters.learning_rate
        return LEARNING_RATES[self.optimizer] if rate == "auto" else float(rate)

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
        take_step = self.batch_stepper(rule, chunk)

        def step_and_average(visits: Array, masks: Array | None) -> float:
            summed_loss = take_step(visits, masks)
            self._n_visits += len(visits)
            if self._n_visits * SNAPSHOTS >= (self._n_snapshots + 1) * self.n_rows:
                self._update_average()
            return summed_loss

        return step_and_average

    def batch_stepper(self, rule: Rule, chunk: Examples) -> Stepper:
        """Return the function that takes one step, on the chosen backend."""
        weights, longest = self.weights, scoring.longest_row(self.weights, chunk.rows)
        if self.hyperparameters.backend == "numpy":
            return super().stepper(rule, chunk)
        batch_size = min(self.rows_per_call(chunk, chunk.y), len(chunk.y))
        options = (
            weights.optimizer,
            rule,
            self.loss.name,
            min(batch_size * longest, len(weights.counts)),
        )
        trainer = scoring.kernels(self.model.driver).Trainer(weights.params, *options)

        def kernel_step(visits: Array, masks: Array | None) -> float:
            weights.steps += 1
            return trainer.run(chunk, visits, masks, weights.steps - 1)

        return kernel_step

    def _update_average(self) -> None:
        """On new rows the average begins again, and soon forgets the first snapshots."""
        self._n_snapshots += 1
        rate = (
            1 / (SNAPSHOTS * AVERAGED_EPOCHS) if self.weights.lead else 3 / (self._n_snapshots + 2)
        )
        share = self.n_rows / self._rows_so_far / SNAPSHOTS
        kept = (1 - self.hyperparameters.weight_decay) ** (
            share * self.weights.unexplained ** X.get("un", 0)
        )
        for name, at in self._where.items():
            theta = self.weights.params[name]
            if name[0] in "VWh":
                theta[at] *= kept
            self._average[name] += rate * (theta[at] - self._average[name])  # DEEP.13

    def rows_per_call(self, chunk: Examples, order: Array) -> int:
        """An "auto" batch gives an epoch about a hundred steps, as far as BLAS stays efficient."""
        size = self.hyperparameters.batch_size
        return (
            min(max(self.n_rows // X.get("st", 100), X.get("bmin", 32)), 256)
            if size == "auto"
            else int(size)
        )

    def make_linear_baseline(self) -> Solver | None:
        if self.model.score_shape:
            return None  # its kernel has one score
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

    @property
    def _rows_so_far(self) -> float:
        """`scales` counts only the first rows, and the commonest feature is in most of the rest."""
        counts = self.weights.counts[self.training_set.statistics.seen]
        return max(self.weights.scales.rows, float(counts.max(initial=1)))

    def _value_units(self, features: Array) -> Array:
        """An encoder has scaled its values already, and plain SGD takes the data as it is."""
        magnitudes = self.weights.magnitudes[features]
        is_scaled = len(self.training_set.knots) or self.optimizer == "sgd"
        return np.ones_like(magnitudes) if is_scaled else magnitudes
