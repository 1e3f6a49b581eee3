"""What classifiers and regressors share: fitting, scoring, and the fitted attributes."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from handfm.data.examples import Examples
from handfm.data.messages import setting
from handfm.data.rows import Array, Rows
from handfm.encoding.encoder import Encoder
from handfm.estimators import old_pickles
from handfm.estimators.archive import Archive
from handfm.estimators.epochs import Callback, checked_callbacks
from handfm.estimators.explaining import Explanation, explain
from handfm.estimators.fitted import Fitted
from handfm.estimators.fitting import Fitting
from handfm.estimators.settings import SOLVERS, Settings, check_settings
from handfm.estimators.sources import Source
from handfm.losses import Loss
from handfm.models.base import Model
from handfm.solvers import draws, scoring
from handfm.solvers.base import Solver
from handfm.solvers.weights import Weights

Self = TypeVar("Self", bound="Estimator")


class Parameter:
    """A fitted attribute that is the very array the model predicts with, so it can be set.

    A sampled model's is worked out from its draws, and can only be read.
    """

    def __init__(self, block: str, description: str) -> None:
        self.block, self.__doc__ = block, description

    def __get__(self, model: Estimator | None, owner: type) -> Any:
        if model is None:
            return self
        theta = self._array(model)
        return theta if theta.ndim else float(theta)

    def __set__(self, model: Estimator, value: Any) -> None:
        if model._require_fitted().weights.draws:
            raise ValueError(
                "A sampled model's arrays are worked out from its draws, so they can't be set. "
                f"For arrays of your own, fit with {setting('solver', 'sgd')}."
            )
        theta = self._array(model)
        value = np.asarray(value, theta.dtype)
        if value.shape != theta.shape or not np.isfinite(value).all():
            raise ValueError(f"Expected finite numbers of shape {theta.shape}, got {value.shape}.")
        theta[...] = value

    def _array(self, model: Estimator) -> Array:
        weights = model._require_fitted().weights
        params = draws.as_one_model(weights) if weights.draws else weights.params
        if self.block not in params:
            raise AttributeError(
                f"This model has no block {self.block!r}. Its blocks are {', '.join(params)}."
            )
        return params[self.block]


class Estimator(Settings):
    """Picks a model, a loss and a solver, and keeps the weights. The subclasses say which."""

    _fitted: Fitted
    _has_classes: ClassVar[bool] = False

    intercept_ = Parameter("w0", "The bias w0, a float.")
    coef_ = Parameter("w", "The linear weights w, of shape (features,).")
    factors_ = Parameter(
        "V",
        "V, of shape (features, k), or (features, fields, k) for FFM. A sampled model has its "
        "draws' side by side, over the root of their number, which gives their mean score.",
    )

    @property
    def encoder_(self) -> Encoder | None:
        """A copy of the fitted `Encoder`, or None if the model was not fitted on a table."""
        return copy.copy(self._require_fitted().schema.encoder)

    @property
    def n_features_in_(self) -> int:
        """How many columns the training table or matrix had."""
        schema = self._require_fitted().schema
        return schema.n_features if schema.encoder is None else schema.encoder.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The columns of the training table. A model fitted on a matrix has none."""
        if (encoder := self._require_fitted().schema.encoder) is None:
            raise AttributeError("feature_names_in_ is only for a model fitted on a table.")
        return encoder.feature_names_in_.copy()

    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        eval_set: tuple[Any, Any] | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Self:
        """Train the model. After an error it is as it was; after Ctrl-C, as good as it had got.

        Parameters
        ----------
        X : table, array, sparse matrix or Rows
            A table goes through an `Encoder`. The others are taken as they are.
        y : (rows,) array-like
        sample_weight : (rows,) array-like, optional
            Multiplies each row's loss.
        eval_set : (X, y), optional
            Validation rows. Without them, early stopping holds out `validation_fraction` to
            find the best number of epochs, and then trains for that many on all rows.
        callbacks : list of functions, optional
            Each is called after each epoch as `callback(model, record)`, with the newest item
            of `history_`. Training stops if one returns True.
        """
        check_settings(self)
        if isinstance(eval_set, list) and len(eval_set) == 1:  # as the boosting libraries take it
            eval_set = eval_set[0]
        if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
            raise ValueError("eval_set must be one pair, (X_valid, y_valid).")
        source = X if isinstance(X, Source) else Source(X, y, sample_weight)
        before = vars(self).get("_fitted") if self.warm_start else None
        with self._undone_on_error() as transaction:
            Fitting(self, source, before, transaction).fit(eval_set, checked_callbacks(callbacks))
        return self

    def predict_draws(self, X: Any) -> Array:
        """(draws, rows): each kept draw's prediction, or its probability of the positive class.

        The model must have been fitted with `solver="gibbs"`.
        """
        weights, rows = self._sampled_weights("predict_draws"), self._rows(X)
        result = np.empty((len(weights.draws), len(rows)))
        for own, scores in zip(result, draws.each_score(weights, rows, self), strict=True):
            require_finite(scores)
            own[...] = draws.chances(scores)[:, 1] if self._has_classes else scores
        return result

    def explain(self, X: Any) -> Explanation:
        """Split each row's score by term or by column, and say what each column does."""
        return explain(self._require_fitted(), X, type(self).__name__)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(None, TargetTags(required=True), input_tags=InputTags(sparse=True))

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn that `sample_weight` is wanted wherever it is offered."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        for method in (request.fit, request.partial_fit, request.score):
            method.add_request(param="sample_weight", alias=True)
        return request

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(
            old_pickles.upgraded(state, self._models) if "_weights" in state else state
        )

    def _models(self) -> list[Model]:
        """The models that this estimator's settings can choose, and first the one that they do."""
        raise NotImplementedError

    def _model(self) -> Model:
        return self._models()[0]

    def _loss(self) -> Loss:
        raise NotImplementedError

    def _solver(self) -> type[Solver]:
        return SOLVERS[self.solver]

    def _classes(self, source: Source, rows: Rows | None, more_to_come: bool) -> Array | None:
        return None

    def _class_weights(self, classes: Any, chunks: Iterable[Examples]) -> Array:
        return np.ones(2)

    def _read_fitted(self, saved: Archive) -> Fitted:
        return Fitted.from_archive(saved, self._models(), self._has_classes)

    def _partial_fit(self, source: Source) -> None:
        check_settings(self)
        with self._undone_on_error() as transaction:
            Fitting(self, source, vars(self).get("_fitted"), transaction, is_partial=True).fit()

    def _rows(self, X: Any) -> Rows:
        return self._require_fitted().schema.rows(X, type(self).__name__)

    def _scores(self, X: Any) -> Array:
        """The formula's score, from the public arrays."""
        rows, weights = self._rows(X), self._fitted.weights
        if weights.draws:
            return require_finite(draws.mean_and_variance(weights, rows, self)[0])
        return require_finite(scoring.scores(weights, rows, self.backend, self.n_jobs))

    def _link_scores(self, X: Any) -> Array:
        """The scores that the loss turns into predictions. A sampled classifier has others."""
        if not (self._has_classes and self._require_fitted().weights.draws):
            return self._scores(X)
        return require_finite(draws.mean_log_odds(self._fitted.weights, self._rows(X), self))

    def _sampled_weights(self, purpose: str) -> Weights:
        if not (weights := self._require_fitted().weights).draws:
            raise ValueError(
                f"{purpose} needs draws, and this model has one set of parameters. Fit an FM or "
                f"an FFM with {setting('solver', 'gibbs')}."
            )
        return weights


def require_finite(scores: Array) -> Array:
    finite = np.isfinite(scores)
    if np.count_nonzero(finite) < len(scores):
        raise ValueError(
            f"The score of row {finite.argmin()} overflows. Its values are far larger than "
            "those in training: scale them in the same way."
        )
    return scores
