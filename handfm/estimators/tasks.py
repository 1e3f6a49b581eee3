"""What a classifier and a regressor each add: their targets and their predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from handfm import metrics
from handfm.data.examples import Examples
from handfm.data.rows import Array, Rows
from handfm.encoding.values import compact
from handfm.estimators import targets
from handfm.estimators.sources import Source
from handfm.estimators.supervised import Estimator, require_finite
from handfm.losses import LOSSES, Loss
from handfm.solvers import draws

SomeClassifier = TypeVar("SomeClassifier", bound="Classification")
SomeRegressor = TypeVar("SomeRegressor", bound="Regression")

CLASS_WEIGHT = """
    class_weight : dict or "balanced", optional
        Multiplies the loss of each class, in validation too. It shifts the probabilities."""
LOSS = """
    loss : "squared" or "poisson"
        "poisson" is for counts: the score is the log of their mean, so none is negative."""
_BOTH_SIGNS = np.array([-1.0, 1.0])


@dataclass(kw_only=True, eq=False, repr=False)
class Classification(Estimator):
    """Two classes, by the logistic loss."""

    class_weight: Mapping[Any, float] | str | None = None

    _has_classes = True

    @property
    def classes_(self) -> Array:
        """The two labels, sorted. The second is the positive one."""
        return self._require_fitted().classes

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        labels = targets.flat_target(labels, 2)
        targets.find_classes(labels)
        self._require_fitted().classes = labels

    def partial_fit(
        self: SomeClassifier, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> SomeClassifier:
        """One epoch over these rows, continuing from the last. New categories are added.

        `classes` names both labels. It is needed only if the first rows have one of them.
        """
        if self.class_weight == "balanced":
            raise ValueError("partial_fit can't balance unseen rows. Give class_weight as a dict.")
        if classes is not None and self.__sklearn_is_fitted__():  # they must be the first call's
            targets.signs(targets.flat_target(classes, len(classes)), self.classes_)
        self._partial_fit(Source(X, y, sample_weight, classes))
        return self

    def decision_function(self, X: Any) -> Array:
        """The score s of each row: the log-odds of `classes_[1]`.

        A sampled model gives its draws' mean score, which is on the probit scale.
        """
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities of `classes_`, of shape (rows, 2)."""
        scores = self._link_scores(X)
        return self._fitted.weights.loss.mean(scores[:, None] * _BOTH_SIGNS)

    def predict(self, X: Any) -> Array:
        """The likelier label of each row."""
        is_positive = self._link_scores(X) > 0
        return compact(self.classes_)[is_positive.astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predictions = self.predict(X)
        return metrics.accuracy(
            targets.flat_target(y, len(predictions)), predictions, sample_weight
        )

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=False)
        return tags

    def _loss(self) -> Loss:
        return LOSSES["logistic"]

    def _classes(self, source: Source, rows: Rows | None, more_to_come: bool) -> Array:
        if source.classes is not None:
            return targets.find_classes(targets.flat_target(source.classes, len(source.classes)))
        y = targets.flat_target(source.y, len(source.y if rows is None else rows))
        return targets.find_classes(y, more_to_come)

    def _class_weights(self, classes: Any, chunks: Iterable[Examples]) -> Array:
        totals = np.zeros(2)
        for _, y, weight in chunks if self.class_weight == "balanced" else ():
            totals += np.bincount(y > 0, weight, minlength=2)
        return targets.class_weights(self.class_weight, classes, totals)


@dataclass(kw_only=True, eq=False, repr=False)
class Regression(Estimator):
    """A real target, by the squared or the Poisson loss."""

    loss: str = "squared"

    def partial_fit(
        self: SomeRegressor, X: Any, y: Any, sample_weight: Any = None
    ) -> SomeRegressor:
        """One epoch over these rows, continuing from the last. New categories are added."""
        self._partial_fit(Source(X, y, sample_weight))
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The score s of each row or, with the Poisson loss, exp(s).

        With `return_std`, a model that was fitted with `solver="gibbs"` also gives the standard
        deviation of a new observation: the draws' disagreement and the noise together.
        """
        if return_std:
            weights = self._sampled_weights("return_std")
            mean, variance = draws.mean_and_variance(weights, self._rows(X), self)
            noise = np.mean([draw.noise_std**2 for draw in weights.draws])
            return require_finite(mean), require_finite(np.sqrt(variance + noise))
        scores = self._scores(X)
        return require_finite(self._fitted.weights.loss.mean(scores))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: 1 for a perfect model, and 0 for one that predicts the mean."""
        predictions = self.predict(X)
        y = targets.real_target(targets.flat_target(y, len(predictions)))
        error = metrics.rmse(y, predictions, sample_weight)
        spread = metrics.rmse(
            y, np.full(len(y), np.average(y, weights=sample_weight)), sample_weight
        )
        return 1 - (error / spread) ** 2 if spread else float(error == 0)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _loss(self) -> Loss:
        return LOSSES[self.loss]
