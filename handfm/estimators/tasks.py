"""What a classifier and a regressor each add to `Estimator`: their loss and predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from handfm import metrics
from handfm.data.rows import Array
from handfm.encoding import targets
from handfm.encoding.targets import LabelCounts
from handfm.encoding.values import compact
from handfm.estimators.continuing import Incremental
from handfm.estimators.supervised import Estimator
from handfm.losses import LOSSES, Loss
from handfm.solvers import draws
from handfm.solvers.scoring import require_finite

SomeClassifier = TypeVar("SomeClassifier", bound="Classification")
SomeRegressor = TypeVar("SomeRegressor", bound="Regression")

_BOTH_SIGNS = np.array([-1.0, 1.0])


@dataclass(kw_only=True, eq=False, repr=False)
class Classification(Estimator):
    """Two classes by the logistic loss, and more by the softmax or one-vs-rest."""

    class_weight: Mapping[Any, float] | str | None = None

    _has_classes = True

    @property
    def classes_(self) -> Array:
        """The labels, sorted. Of two, the second is the positive one."""
        return self._fitted.schema.classes

    @classes_.setter
    def classes_(self, labels: Any) -> None:
        labels = targets.flat_target(labels, len(self.classes_))
        if len(LabelCounts(labels).classes(are_named=True)) < len(labels):
            raise ValueError("Two of these labels are the same. Give each class its own.")
        self._fitted.schema = replace(self._fitted.schema, classes=labels)

    @Incremental
    def partial_fit(
        self: SomeClassifier, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> SomeClassifier:
        """Train for one more epoch, on these rows. New categories are added.

        `classes` names all the labels. It is needed only if the first rows lack some of them.
        """
        if self.class_weight == "balanced":
            raise ValueError("partial_fit can't balance unseen rows. Give class_weight as a dict.")
        if classes is not None and self.__sklearn_is_fitted__():  # they must be the first call's
            targets.numbers(classes, len(classes), self.classes_)
        self._partial_fit(X, y, sample_weight, classes)
        return self

    def decision_function(self, X: Any) -> Array:
        """Each row's log-odds of `classes_[1]` or, with more classes, a score for each class."""
        if (weights := self._fitted.weights).draws and weights.has_probit_scores:
            return require_finite(draws.mean_and_variance(weights, self._rows(X), self)[0])
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities of `classes_`, of shape (rows, classes)."""
        scores, loss = self._scores(X), self._fitted.weights.loss
        return loss.inverse_link(scores[:, None] * _BOTH_SIGNS if loss.is_binary else scores)

    def predict(self, X: Any) -> Array:
        """The most probable label of each row."""
        return compact(self.classes_)[np.maximum(self._likeliest(X), 0).astype(np.intp)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        predictions = self._likeliest(X)
        y = targets.numbers(y, len(predictions), self.classes_)
        return metrics.accuracy(y, predictions, sample_weight)

    def _likeliest(self, X: Any) -> Array:
        return self._fitted.weights.loss.likeliest(self._scores(X))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        return tags

    def _loss(self) -> Loss:
        return LOSSES["logistic"]


@dataclass(kw_only=True, eq=False, repr=False)
class Regression(Estimator):
    """A real target, by the squared or the Poisson loss."""

    loss: str = "squared"

    @Incremental
    def partial_fit(
        self: SomeRegressor, X: Any, y: Any, sample_weight: Any = None
    ) -> SomeRegressor:
        """Train for one more epoch, on these rows. New categories are added."""
        self._partial_fit(X, y, sample_weight)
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
        return require_finite(self._fitted.weights.loss.inverse_link(scores))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: 1 for a perfect model, and 0 for one that predicts the mean."""
        predictions = self.predict(X)
        y = targets.numbers(y, len(predictions), None)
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
