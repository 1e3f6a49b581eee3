"""What every estimator shares: one fitted state, which training builds and a file holds."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from handfm import storage
from handfm.data.configurable import Configurable, not_fitted
from handfm.io.opening import FilePath
from handfm.solvers.base import Solver
from handfm.training import FittedState, Record, Training

Callback = Callable[[Any, Record], Any]

# While an estimator's callbacks run, they see the state that is in training. Any other thread
# goes on seeing the estimator's last finished state.
_in_training: ContextVar[dict[int, FittedState]] = ContextVar("states")


class FittedAttribute:
    """A public name for a part of the fitted state."""

    def __init__(self, part: str, description: str) -> None:
        self.part, self.__doc__ = part, description

    def __get__(self, estimator: Base | None, owner: type) -> Any:
        return self if estimator is None else getattr(estimator._fitted, self.part)

    def __set__(self, estimator: Base, value: Any) -> None:
        setattr(estimator._fitted, self.part, value)


class Base(Configurable):
    """Hyperparameters, which a user may change at any time, and `_fitted`, which was learnt."""

    _hyperparameter_class: Any  # the dataclass whose fields the solver reads
    random_state: Any

    history_ = FittedAttribute("history", "A dict of metrics for each epoch that chose the model.")
    best_epoch_ = FittedAttribute("best_epoch", "The epoch that early stopping chose, from 1.")
    passes_ = FittedAttribute(
        "passes",
        'A dict for every pass over the rows in the last fit. Its "stage" is "pretraining", '
        '"training", "linear baseline", "refit" or "decay".',
    )

    def save(self, path: FilePath, *, training_state: bool = False) -> None:
        """Write the model to one `.npz` file, which `handfm.load` reads.

        Any saved model can be trained further. With `training_state`, the file holds the whole
        state of the optimizer and of a running `fit`, so that training continues exactly.
        """
        # A subclass is saved as the estimator that it extends, since a file never names code.
        kind = next(k for k in type(self).__mro__ if k.__module__.split(".")[0] == "handfm")
        given = {field.name: getattr(self, field.name) for field in dataclasses.fields(kind)}
        storage.save(path, kind.__name__, given, self._complete_state(), training_state)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the saved format, and so names no private class."""
        if not hasattr(self, "_fitted"):
            return dict(vars(self))
        return vars(self) | {"_fitted": storage.to_bytes(self._complete_state())}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(storage.from_pickle(attributes))

    @property
    def _fitted(self) -> Any:
        if id(self) in (states := _in_training.get({})):
            return states[id(self)]
        if "_fitted" not in vars(self):
            raise not_fitted(type(self).__name__)
        return vars(self)["_fitted"]

    @_fitted.setter
    def _fitted(self, state: FittedState) -> None:
        vars(self)["_fitted"] = state

    def _complete_state(self) -> Any:
        """Return the fitted state, after any work that training left until it is needed."""
        return self._fitted

    def _check(self) -> None:
        """Refuse hyperparameters that make no sense."""
        raise NotImplementedError

    def _hyperparameters(self, **overrides: Any) -> Any:
        """Return the plain copy that training reads."""
        names = (field.name for field in dataclasses.fields(self._hyperparameter_class))
        return self._hyperparameter_class(**{n: getattr(self, n) for n in names} | overrides)

    def _train(
        self,
        schema: Any,
        data: Any,
        validation_set: Any,
        solver: Callable[..., Solver],
        previous: FittedState | None,
        callbacks: Sequence[Callback],
        **overrides: Any,
    ) -> None:
        """Run the training loop, and take the state that it builds in one assignment."""
        overrides.setdefault("random_state", self._seed(previous))
        hyperparameters = self._hyperparameters(**overrides)

        def after_epoch(state: FittedState, record: Record) -> bool:
            token = _in_training.set({**_in_training.get({}), id(self): state})
            try:
                answers = [callback(self, dict(record)) for callback in callbacks]
            finally:
                _in_training.reset(token)
            if callbacks:  # they may have changed a hyperparameter, such as the learning rate
                self._check()
                vars(hyperparameters).update(vars(self._hyperparameters(**overrides)))
            return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

        training = Training(hyperparameters, solver, previous, after_epoch)
        try:
            self._fitted = training.run(schema, data, validation_set)
        except KeyboardInterrupt:  # keep a model that has begun to learn
            state = getattr(training, "state", None)
            if state and (state.history or state.weights.steps):
                self._fitted = state
            raise

    def _seed(self, previous: FittedState | None) -> int:
        """Return the one number from which every random stream of a model follows."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        if previous is not None:
            return previous.weights.seed
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31 - 1))
        return int(np.random.default_rng(self.random_state).integers(2**63))


def checked_callbacks(callbacks: Any) -> Sequence[Callback]:
    callbacks = () if callbacks is None else callbacks
    if not isinstance(callbacks, list | tuple) or not all(map(callable, callbacks)):
        raise TypeError("callbacks must be a list of functions of (model, record).")
    return callbacks
