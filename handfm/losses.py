"""The losses, with all that solvers and estimators need of them. A loss knows no model."""

import math
from collections.abc import Callable

import numpy as np

from handfm import metrics
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.data.statistics import Scales
from handfm.reference import losses as reference

LARGEST_STEP = 15  # the most that the Poisson loss's score unit, times the entries of a row, may be
HIGHER_IS_BETTER = ("auc", "accuracy")


class Loss:
    """The interface of a loss, with the behaviour that most losses share."""

    name: str  # in hyperparameters and saved files, and of its function in `kernels.losses`
    value_and_derivative: Callable[[Array, Array], tuple[Array, Array]]  # of (score, y)
    metrics: tuple[str, ...]  # the first is the standard one
    has_classes = False  # any other target has a unit and a scale
    is_binary = False  # whether y is a label of ±1
    curvature: float | None = None  # an upper bound on its second derivative, if there is one

    def check_targets(self, y: Array) -> None:
        """Refuse numbers that this loss can't take."""

    def inverse_link(self, scores: Array) -> Array:
        """Turn scores into expected targets, or into probabilities."""
        raise NotImplementedError

    def best_constant(self, scales: Scales) -> float:
        """The best score for a model that uses no feature."""
        raise NotImplementedError

    def fill_scales(self, scales: Scales, fit_intercept: bool, dtype: str) -> Scales:
        """Return `scales` with the sizes of the score and of its derivative filled in."""
        raise NotImplementedError

    def dispersion(self, scales: Scales) -> float:
        """Divided by this, the loss is a negative log-likelihood, whatever the target's unit."""
        return 1.0

    def unexplained(self, mean_excess: float, scales: Scales) -> float:
        """The size of the derivative at this loss, relative to that at the best constant."""
        return 1.0

    def floor(self, y: Array) -> Array | float:
        """The lowest loss that each row can have."""
        return 0.0

    def excess(self, scores: Array, y: Array) -> Array:
        """Each row's loss minus its floor."""
        return self.value_and_derivative(scores, y)[0] - self.floor(y)

    def standard_metric(self, mean_excess: float) -> float:
        return mean_excess

    def measure(self, metric: str, scores: Array, y: Array, weight: Array) -> float:
        """Compute one of `metrics` from raw scores."""
        with np.errstate(over="ignore"):
            if metric in ("log_loss", "deviance"):  # scores keep what a probability would round off
                return self.standard_metric(float(np.average(self.excess(scores, y), 0, weight)))
            if metric == "accuracy":
                return metrics.accuracy(y, self.likeliest(scores), weight)
            predictions = scores if metric == "auc" else self.inverse_link(scores)
        return getattr(metrics, metric)(y, predictions, weight)

    def validate(
        self, metric: str | None, scores: Array, y: Array, weight: Array
    ) -> tuple[dict[str, float], float]:
        """Return the standard metric and the chosen one, and the latter as an error to minimize."""
        metric = metric or self.metrics[0]
        names = dict.fromkeys([self.metrics[0], metric])
        found = {f"valid_{name}": self.measure(name, scores, y, weight) for name in names}
        return found, found[f"valid_{metric}"] * (-1 if metric in HIGHER_IS_BETTER else 1)

    def likeliest(self, scores: Array) -> Array:
        """Return each row's most probable class, as y would give it."""
        return np.where(scores > 0, 1.0, -1.0) if scores.ndim == 1 else 1.0 * scores.argmax(axis=1)


class Logistic(Loss):
    """For two classes, as y = ±1."""

    name, value_and_derivative = "logistic", staticmethod(reference.logistic)
    metrics = ("log_loss", "auc", "accuracy")
    has_classes, is_binary, curvature = True, True, 0.25

    def inverse_link(self, scores: Array) -> Array:
        # The sigmoid. SciPy's takes longer to import than most predictions take to run.
        return np.exp(-np.logaddexp(0, -scores))

    def best_constant(self, scales: Scales) -> float:
        return -math.log(1 / self._share_positive(scales) - 1)

    def fill_scales(self, scales: Scales, fit_intercept: bool, dtype: str) -> Scales:
        positive = self._share_positive(scales)
        return scales._replace(noise=math.sqrt(positive * (1 - positive)))

    def excess(self, scores: Array, y: Array) -> Array:
        return np.logaddexp(0, -y * scores)

    @staticmethod
    def _share_positive(scales: Scales) -> float:
        """The share of positive labels, smoothed so that it is never 0 or 1."""
        return ((scales.mean + 1) / 2 * scales.rows + 0.5) / (scales.rows + 1)


class Softmax(Loss):
    """For three or more classes, with a score for each. y is the number of the class."""

    name, value_and_derivative = "softmax", staticmethod(reference.softmax)
    metrics, has_classes = ("log_loss", "accuracy"), True

    def inverse_link(self, scores: Array) -> Array:
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def best_constant(self, scales: Scales) -> float:
        return 0.0  # every class begins equally likely

    def fill_scales(self, scales: Scales, fit_intercept: bool, dtype: str) -> Scales:
        return scales

    def unexplained(self, mean_excess: float, scales: Scales) -> float:
        return math.sqrt(1 - math.exp(-mean_excess))  # the root of the wrong classes' probability


class NormalizedLogistic(Softmax):
    """For a logistic model of each class against the rest. Their probabilities are scaled to sum
    to 1, which is the softmax of their logarithms. This measures such models, and trains none."""

    def inverse_link(self, scores: Array) -> Array:
        return super().inverse_link(-np.logaddexp(0, -scores))

    def excess(self, scores: Array, y: Array) -> Array:
        return super().excess(-np.logaddexp(0, -scores), y)


class Squared(Loss):
    """For a real target."""

    name, value_and_derivative = "squared", staticmethod(reference.squared)
    metrics = ("rmse", "mae")
    curvature = 1.0

    def inverse_link(self, scores: Array) -> Array:
        return scores

    def best_constant(self, scales: Scales) -> float:
        return scales.mean

    def fill_scales(self, scales: Scales, fit_intercept: bool, dtype: str) -> Scales:
        spread = _spread(scales, 0.0 if fit_intercept else scales.mean, dtype)
        return scales._replace(target=spread, noise=spread)

    def dispersion(self, scales: Scales) -> float:
        return scales.target**2

    def unexplained(self, mean_excess: float, scales: Scales) -> float:
        return min(self.standard_metric(mean_excess) / scales.target, 1.0)

    def standard_metric(self, mean_excess: float) -> float:
        return math.sqrt(2 * mean_excess)


class Poisson(Loss):
    """For counts. The score is the log of their mean, so no prediction is negative."""

    name, value_and_derivative = "poisson", staticmethod(reference.poisson)
    metrics = ("deviance", "rmse", "mae")

    def check_targets(self, y: Array) -> None:
        if y.min(initial=0) < 0:
            raise ValueError(
                f"{setting('loss', 'poisson')} is for counts, and the target has {y.min():g}. "
                f"Correct the negative values, or use {setting('loss', 'squared')}."
            )

    def inverse_link(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):  # the caller looks at the result
            return np.exp(scores)

    def best_constant(self, scales: Scales) -> float:
        return math.log(self._mean_count(scales))

    def fill_scales(self, scales: Scales, fit_intercept: bool, dtype: str) -> Scales:
        mean = self._mean_count(scales)
        variation = (_spread(scales, 0.0, dtype) if scales.variance else math.sqrt(mean)) / mean
        # Counts of 1,000 ± 100 need scores that vary by a tenth, and a heavy tail needs large ones.
        # But exp punishes a step that overshoots, and the steps of a row's entries add up.
        target = min(variation if fit_intercept else 1.0, LARGEST_STEP / max(scales.entries, 3))
        # A heavy tail is mostly signal, and noise is seldom less than that of true Poisson counts.
        least = min(variation * mean, math.sqrt(mean))
        noise = max(variation * mean / (1 + variation**2), least)
        return scales._replace(target=target, noise=noise)

    def dispersion(self, scales: Scales) -> float:
        return scales.noise**2 / self._mean_count(scales)  # 1 if the counts are truly Poisson

    def floor(self, y: Array) -> Array:
        return y - y * np.log(np.where(y > 0, y, 1))  # the loss at exp(s) = y

    def standard_metric(self, mean_excess: float) -> float:
        return max(2 * mean_excess, 0.0)

    @staticmethod
    def _mean_count(scales: Scales) -> float:
        return scales.mean or 0.5 / (scales.rows + 1)  # smoothed, so that it is never 0


LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (Logistic(), Softmax(), Squared(), Poisson())
}
ONE_VS_REST = NormalizedLogistic()


def _spread(scales: Scales, offset: float, dtype: str) -> float:
    """The target's standard deviation, combined with any offset that no bias will absorb."""
    spread = math.hypot(math.sqrt(scales.variance), offset)
    spread = spread or 1e-3 * (abs(scales.mean) or 1.0)  # for a constant target, small is safest
    limit = 1e15 if dtype == "float32" else 1e100
    if not 1 / limit <= spread <= limit:
        cure = f", or use {setting('dtype', 'float64')}" if dtype == "float32" else ""
        raise ValueError(
            f"y varies on a scale of {spread:.3g}, and {dtype} allows {1 / limit:g} to "
            f"{limit:g}. Scale y{cure}."
        )
    return spread
