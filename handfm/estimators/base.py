"""What every estimator shares: one fitted state, which is saved, pickled and undone as a whole."""

from __future__ import annotations

import dataclasses
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from handfm.data.configurable import Configurable, not_fitted
from handfm.encoding.encoder import Encoder
from handfm.estimators import archive
from handfm.estimators.archive import Archive
from handfm.io.opening import FilePath, atomic_write


class Transaction(ExitStack):
    """Holds files open while a call trains, and notes how to undo what it changes in place."""

    def __init__(self) -> None:
        super().__init__()
        self.undo: list[Callable[[], None]] = []


class FittedAttribute:
    """A public name for a part of the fitted state."""

    def __init__(self, part: str, description: str) -> None:
        self.part, self.__doc__ = part, description

    def __get__(self, model: Base | None, owner: type) -> Any:
        return self if model is None else getattr(model._require_fitted(), self.part)

    def __set__(self, model: Base, value: Any) -> None:
        setattr(model._require_fitted(), self.part, value)


class Base(Configurable):
    """Settings, which a user may change at any time, and `_fitted`, which is all that was learnt.

    Predictions and saved files come from `_fitted` alone, and training replaces it in one step.
    """

    _fitted: Any

    history_ = FittedAttribute("history", "A dict of figures for each epoch.")
    best_epoch_ = FittedAttribute("best_epoch", "The epoch whose parameters were kept, from 1.")

    def save(self, path: FilePath, *, training_state: bool = False) -> None:
        """Write the model to one `.npz` file, which `handfm.load` reads.

        With `training_state`, the file also holds the optimizer's state and the progress of a
        running `fit`, so that training goes on exactly as it would have.
        """
        header, arrays = self._require_fitted().to_archive(training_state)
        # A subclass is saved as the estimator that it extends, since a file never names code.
        kind = next(
            kind for kind in type(self).__mro__ if kind.__module__.split(".")[0] == "handfm"
        )
        settings = {f.name: self._plain_setting(f.name) for f in dataclasses.fields(kind)}
        with atomic_write(path) as file:
            archive.write(file, {"estimator": kind.__name__, "settings": settings} | header, arrays)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the saved format, and so names no private class."""
        state = dict(vars(self))
        if "_fitted" in state:
            archive.write(file := io.BytesIO(), *self._fitted.to_archive(training_state=True))
            state["_fitted"] = file.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(saved := state.get("_fitted"), bytes):
            with archive.opened(io.BytesIO(saved), "The pickle") as opened:
                self._fitted = self._read_fitted(opened)

    @classmethod
    def _from_archive(cls, saved: Archive, **unsaved: Any) -> Base:
        """`unsaved` are the settings that a file can't hold."""
        known = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        settings = {name: v for name, v in saved.header["settings"].items() if name in known}
        if settings.get("encoder") is not None:
            settings["encoder"] = Encoder._from_state(settings["encoder"])
        if isinstance(settings.get("class_weight"), list):
            settings["class_weight"] = dict(settings["class_weight"])
        model = cls(**settings | unsaved)
        model._fitted = model._read_fitted(saved)
        return model

    def _read_fitted(self, saved: Archive) -> Any:
        """The inverse of `_fitted.to_archive(training_state) -> (Header, Arrays)`."""
        raise NotImplementedError

    def _plain_setting(self, name: str) -> Any:
        """A setting as JSON can hold it."""
        value = getattr(self, name)
        if isinstance(value, Encoder):
            return value._to_state()
        if isinstance(value, np.random.Generator | np.random.RandomState):
            return self._fitted.weights.seed
        if isinstance(value, Mapping):  # JSON's keys can only be text
            return list(value.items())
        if name == "dtype":
            return np.dtype(value).name
        return list(value) if isinstance(value, range) else value

    def _require_fitted(self) -> Any:
        if "_fitted" not in vars(self):
            raise not_fitted(type(self).__name__)
        return self._fitted

    @contextmanager
    def _undone_on_error(self) -> Iterator[Transaction]:
        """Put the model back if training fails. Ctrl-C keeps a model that has begun to train."""
        before = vars(self).get("_fitted")
        with Transaction() as transaction:
            try:
                yield transaction
            except BaseException as error:
                if isinstance(error, Exception) or vars(self).get("_fitted") is before:
                    for undo in reversed(transaction.undo):
                        undo()
                    self._fitted = before
                    if before is None:
                        del self._fitted
                raise


def draw_seed(random_state: Any) -> int:
    """One number from which every random stream of a model follows."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31 - 1))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**63))
    return int(random_state)
