"""The saved format, with every migration from earlier versions. docs/format.md describes it."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from handfm.encoding.catalogue import Catalogue
from handfm.encoding.encoder import Encoder
from handfm.io.opening import FilePath, atomic_write
from handfm.storage import archive, encoders, migrations, recommender, supervised
from handfm.storage.archive import Archive, Header, UnusableError, require
from handfm.training import EarlyStopping, FittedState

__all__ = ["UnusableError", "require"]


def save(
    path: FilePath, estimator: str, given: dict[str, Any], state: FittedState, training_state: bool
) -> None:
    """Write an estimator's class name, its hyperparameters and its fitted state."""
    settings = {name: _plain(name, value, state.weights.seed) for name, value in given.items()}
    with atomic_write(path) as file:
        _write(file, {"estimator": estimator, "settings": settings}, state, training_state)


def to_bytes(state: FittedState) -> bytes:
    """Return what a pickle holds in place of the fitted state."""
    _write(file := io.BytesIO(), {}, state, training_state=True)
    return file.getvalue()


def from_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled estimator's attributes, with its fitted state read back from the bytes."""
    attributes = migrations.upgrade_estimator_pickle(dict(attributes))
    own_model = attributes.pop("_trained_model", attributes.get("model"))
    if isinstance(data := attributes.get("_fitted"), bytes):
        with archive.opened(io.BytesIO(data), "The pickle") as saved:
            attributes["_fitted"] = read_state(saved, own_model)
    return attributes


@contextmanager
def opened(path: FilePath) -> Iterator[Archive]:
    with open(path, "rb") as file, archive.opened(file, path) as saved:
        yield saved


def read_hyperparameters(saved: Archive) -> dict[str, Any]:
    settings = dict(saved.header["settings"])
    if settings.get("encoder") is not None:
        settings["encoder"] = encoders.read(settings["encoder"])
    if isinstance(settings.get("class_weight"), list):
        settings["class_weight"] = dict(settings["class_weight"])
    if "hidden_sizes" in settings:
        settings["hidden_sizes"] = tuple(settings["hidden_sizes"])
    return settings


def read_state(saved: Archive, own_model: Any) -> FittedState:
    """Read the fitted state. `own_model` is the user's code, if the model is their own."""
    migrations.upgrade_archive(saved)
    header = saved.header
    state = recommender.read(saved) if "blocks" in header else supervised.read(saved, own_model)
    migrations.upgrade_recommender(saved, state)
    state.history, state.passes = ([*map(dict, header[key])] for key in ("history", "passes"))
    state.best_epoch = int(header["best_epoch"])
    state.weights.seed, state.weights.epochs = int(header["seed"]), int(header["epochs"])
    if (run := header["run"]) is not None:
        error = np.inf if run["best_error"] is None else float(run["best_error"])
        numbers = int(run["first_epoch"]), bool(run["refit"]), str(run["digest"])
        state.unfinished_fit = EarlyStopping(*numbers, int(run["best_epoch"]), error)
        best, prefix = state.unfinished_fit.best_params, _best_prefix(state)
        for name, theta in state.weights.params.items() if run["best_epoch"] else ():
            best[name] = saved.like(prefix + name, theta)
    return state


def _write(file: IO[bytes], header: Header, state: FittedState, training_state: bool) -> None:
    kind = recommender if isinstance(state.schema, Catalogue) else supervised
    own_header, arrays = kind.write(state, training_state)
    header |= own_header | {"seed": state.weights.seed, "epochs": state.weights.epochs, "run": None}
    header |= {key: getattr(state, key) for key in ("history", "passes", "best_epoch")}
    if training_state and state.unfinished_fit is not None:
        header["run"] = run = dict(vars(state.unfinished_fit))
        arrays |= {_best_prefix(state) + n: theta for n, theta in run.pop("best_params").items()}
        run["best_error"] = run["best_error"] if run["best_epoch"] else None  # JSON has no infinity
    archive.write(file, header, arrays)


def _best_prefix(state: FittedState) -> str:
    is_recommender = isinstance(state.schema, Catalogue)
    return "best_" if is_recommender else f"{supervised.prefix(state.weights.model)}best_"


def _plain(name: str, value: Any, seed: int) -> Any:
    """Return a hyperparameter as JSON can hold it."""
    if isinstance(value, Encoder):
        return encoders.write(value)
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return seed
    if isinstance(value, Mapping) and name != "model":  # JSON's keys can only be text
        return list(value.items())
    if name == "dtype":
        return np.dtype(value).name
    return None if name == "model" else list(value) if isinstance(value, range) else value
