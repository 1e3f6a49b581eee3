"""What a classifier and a regressor each add: their targets and their predictions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from handfm import metrics
from handfm.data.rows import Array
from handfm.estimators import targets
from handfm.estimators.backends import Examples
from handfm.estimators.base import Estimator

SomeClassifier = TypeVar("SomeClassifier", bound="Classifier")
SomeRegressor = TypeVar("SomeRegressor", bound="Regressor")

CLASS_WEIGHT = """
    class_weight : dict or "balanced", optional
        Multiplies the loss of each class, in validation too. It shifts the probabilities."""
_BOTH_SIGNS = np.array([-1.0, 1.0])


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Estimator):
    """Two classes, by the logistic loss."""

    class_weight: Mapping[Any, float] | str | None = None

    _loss = "logistic"

    def partial_fit(
        self: SomeClassifier, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> SomeClassifier:
        """One epoch over these rows, continuing from the last. New categories are added.

        `classes` names both labels. It is needed only if the first rows have one of them.
        """
        if self.class_weight == "balanced":
            raise ValueError("partial_fit can't balance unseen rows. Give class_weight as a dict.")
        if classes is not None and self.__sklearn_is_fitted__():  # they must be the first call's
            self._targets(targets.flat_target(classes, len(classes)))
        self._partial_fit(X, y, sample_weight, classes=classes, more_to_come=True)
        return self

    def decision_function(self, X: Any) -> Array:
        """The score s of each row: the log-odds of `classes_[1]`."""
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        """The probabilities of `classes_`, of shape (rows, 2)."""
        # sigmoid(s) = exp(-log(1 + exp(-s))). SciPy's expit takes longer to import than most
        # predictions take to run.
        return np.exp(-np.logaddexp(0, self._scores(X)[:, None] * -_BOTH_SIGNS))

    def predict(self, X: Any) -> Array:
        """The likelier label of each row."""
        is_positive = self._scores(X) > 0
        return self.classes_[is_positive.astype(np.intp)]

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

    def _learn_labels(self, y: Array, classes: Any = None, more_to_come: bool = False) -> None:
        if classes is not None:
            y, more_to_come = targets.flat_target(classes, len(classes)), False
        self.classes_ = targets.find_classes(y, more_to_come)

    def _targets(self, y: Array) -> Array:
        return targets.signs(y, self.classes_)

    def _class_weights(self, examples: Iterable[Examples]) -> Array:
        totals = np.zeros(2)
        for _, y, weight in examples if self.class_weight == "balanced" else ():
            totals += np.bincount(y > 0, weight, minlength=2)
        return targets.class_weights(self.class_weight, self.classes_, totals)


class Regressor(Estimator):
    """A real target, by the squared loss."""

    _loss = "squared"

    def partial_fit(
        self: SomeRegressor, X: Any, y: Any, sample_weight: Any = None
    ) -> SomeRegressor:
        """One epoch over these rows, continuing from the last. New categories are added."""
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Array:
        """The score s of each row."""
        return self._scores(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²: 1 for a perfect model, and 0 for one that predicts the mean."""
        predictions = self.predict(X)
        y = self._targets(targets.flat_target(y, len(predictions)))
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

    def _targets(self, y: Array) -> Array:
        return targets.real_target(y)
