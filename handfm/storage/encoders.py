"""An `Encoder` as plain data, for a model's file, a pickle or a vocabulary file, and back.

The kernels trust the feature numbers that an encoder gives, so `read` checks them all.
"""

import json
import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from handfm.data.rows import MAX_INDEX, Array
from handfm.encoding.amounts import Binned, Scaled, Vector
from handfm.encoding.categories import Categorical, Hashed, TimePart
from handfm.encoding.column import Column
from handfm.encoding.encoder import FITTED_ATTRIBUTES, Encoder
from handfm.encoding.fitting import KINDS, check_settings, fields_of
from handfm.encoding.kinds import Choice
from handfm.encoding.notation import DATE_ORDERS, Notation
from handfm.encoding.smooth import Smooth
from handfm.encoding.values import MISSING
from handfm.io.opening import FilePath, atomic_write
from handfm.storage import migrations
from handfm.storage.archive import VERSION


def write(encoder: Encoder) -> dict[str, Any]:
    """Return the settings and, if the encoder is fitted, all that it has learnt."""
    settings = {
        name: int(value) if isinstance(value, np.integer) else value
        for name, value in encoder.get_params().items()
    }
    if encoder.kinds is not None:
        settings["kinds"] = {str(name): kind for name, kind in encoder.kinds.items()}
    return {"settings": settings, "fitted": _dump_fitted(encoder)}


def _dump_fitted(encoder: Encoder) -> dict[str, Any] | None:
    if not encoder.__sklearn_is_fitted__():
        return None
    learnt: dict[str, dict[str, Any]] = {}
    for column in encoder._columns:
        if isinstance(column, TimePart):
            learnt.setdefault(column.name, {})[column.part] = _dump_column(column)
        else:
            learnt[column.name] = _dump_column(column)
    columns = [
        {"name": name, "kind": kind, "reason": encoder._reasons[name], **learnt.get(name, {})}
        for name, kind in encoder.kinds_.items()
    ]
    return {
        "columns": columns,
        "n_features": encoder.n_features_,
        "min_count": encoder._min_count,
        "checksum": encoder._checksum,
    }


def read(state: Any) -> Encoder:
    """The inverse of `write`. A damaged state raises ValueError."""
    try:
        encoder = Encoder(**_get(state, "settings", dict))
        check_settings(encoder)
        if state["fitted"] is not None:
            _restore_fitted(encoder, state["fitted"])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"The saved encoder is damaged: {cause}.") from None
    return encoder


def _getstate(encoder: Encoder) -> dict[str, Any]:
    """A pickle holds what was fitted as plain data, and so names no private class."""
    given = {name: v for name, v in vars(encoder).items() if name not in FITTED_ATTRIBUTES}
    return {"attributes": given, "fitted": _dump_fitted(encoder)}


def _setstate(encoder: Encoder, state: dict[str, Any]) -> None:
    state = migrations.upgrade_encoder_pickle(state)
    vars(encoder).update(state["attributes"])
    if state["fitted"] is not None:
        _restore_fitted(encoder, state["fitted"])


# These are attached here so that `encoding` need know nothing of the saved format.
Encoder.__getstate__, Encoder.__setstate__ = _getstate, _setstate  # type: ignore


def _dump_column(column: Column) -> dict[str, Any]:
    state: dict[str, Any] = {"start": column.start, **column.notation._asdict()}
    if isinstance(column, Categorical):
        state |= {"categories": list(column.features), "features": list(column.features.values())}
        state |= {"rare": list(column.rare), "rare_counts": list(column.rare.values())}
        state["n_counted"] = column.n_counted
    elif isinstance(column, Smooth):
        state |= {"knots": list(column.knots), "distances": list(column.distances)}
    elif isinstance(column, Binned):
        state["edges"] = list(column.edges)
    elif isinstance(column, Scaled):
        state |= {"centre": column.centre, "scale": column.scale}
    elif isinstance(column, Hashed):
        state["size"] = column.size
    elif isinstance(column, Vector):
        state |= {"centres": column.centres.tolist(), "scales": column.scales.tolist()}
    return state


def _restore_fitted(encoder: Encoder, state: Any) -> None:
    saved = _get(state, "columns", list, dict)
    choices = {
        _get(column, "name", str): Choice(_get(column, "kind", str), _get(column, "reason", str))
        for column in saved
    }
    columns = [field for column in saved for field in _restore_fields(column)]
    _require(bool(columns) and len(choices) == len(saved), "its columns are absent or repeated")

    n_features = _get(state, "n_features", int)
    spans = [(column.start, column.width()) for column in columns]
    spans += [(j, 1) for c in columns if isinstance(c, Categorical) for j in c.features.values()]
    end = 0
    for start, width in sorted(spans):
        _require(start == end, "its feature numbers overlap or leave a gap")
        end += width
    _require(end == n_features <= MAX_INDEX, "its number of features is wrong")

    min_count, checksum = (
        None if state[key] is None else _get(state, key, int) for key in ("min_count", "checksum")
    )
    _require(min_count is None or min_count >= 1, "min_count is below 1")
    encoder._set_columns(choices, columns, n_features, min_count, checksum)


def _restore_fields(state: dict[str, Any]) -> list[Column]:
    _require(state["kind"] in (*KINDS, "drop"), f"{state['kind']!r} is not a kind")
    return [
        _restored(field, _get(state, field.part, dict) if isinstance(field, TimePart) else state)
        for field in fields_of(state["name"], Choice(state["kind"], ""))
    ]


def _restored(column: Column, state: dict[str, Any]) -> Column:
    state = migrations.upgrade_column(state)
    state, defaults = state | {"words": tuple(map(str, state["words"]))}, Notation._field_defaults
    notation = Notation(*(_get(state, key, type(default)) for key, default in defaults.items()))
    is_known = notation.among in MISSING and notation.date_order in ("", *DATE_ORDERS)
    _require(is_known and 0 <= notation.missing_share <= 1, "a column's notation is wrong")
    is_right = column.kind == "categorical" if notation.only_numbers else not notation.is_amount
    _require(is_right, "only_numbers is wrong")
    column.notation, column.start = notation, _get(state, "start", int)
    if isinstance(column, Categorical):
        column.features = _pairs(state, "categories", str, "features")
        column.rare = _pairs(state, "rare", int, "rare_counts")
        column.n_counted = _get(state, "n_counted", int)
    elif isinstance(column, Binned):
        column.edges = _get(state, "edges", list, float)
        _require(_rise(column.edges), "bin edges do not rise")
    elif isinstance(column, Smooth):
        column.knots, column.distances = (
            _get(state, k, list, float) for k in ("knots", "distances")
        )
        _require(_rise(column.knots), "knots do not rise")
        are_short = all(abs(distance) < 10 for distance in column.distances)
        _require(
            are_short and len(column.knots) == len(column.distances) > 0, "a distance is wrong"
        )
    elif isinstance(column, Scaled):
        column.centre, column.scale = _get(state, "centre", float), _get(state, "scale", float)
        _require(math.isfinite(column.centre) and 0 < column.scale < math.inf, "a scale is wrong")
    elif isinstance(column, Hashed):
        column.size = _get(state, "size", int)
        _require(1 <= column.size <= Hashed.MAX_SIZE, "a hash size is out of range")
    elif isinstance(column, Vector):
        centres, scales = (np.array(_get(state, key, list, float)) for key in ("centres", "scales"))
        _require(len(centres) == len(scales), "centres and scales differ")
        _require(bool(np.isfinite([centres, scales]).all() and all(scales > 0)), "a scale is wrong")
        column.size, column.centres, column.scales = len(scales), centres, scales
    return column


def _rise(numbers: list[float]) -> bool:
    return all(low < high for low, high in pairwise([-math.inf, *numbers, math.inf]))


def _get(state: Any, key: str, expected: type, of: type | None = None) -> Any:
    """Return a value of the expected type, which may be a list `of` another."""
    is_right = type(state[key]) is expected and (not of or set(map(type, state[key])) <= {of})
    _require(is_right, f"{key} has the wrong type")
    return state[key]


def _pairs(state: Any, keys: str, of: type, values: str) -> dict[Any, int]:
    pairs = dict(zip(_get(state, keys, list, of), _get(state, values, list, int), strict=False))
    _require(len(pairs) == len(state[keys]) == len(state[values]), f"{keys} and {values} differ")
    return pairs


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


VOCABULARY_FORMAT = "handfm vocabulary"


class Vocabulary(NamedTuple):
    """All that `handfm convert` needs to number the features of several tables alike."""

    encoder: Encoder
    target: str | None
    classes: Array | None


def write_vocabulary(path: FilePath, vocabulary: Vocabulary) -> None:
    encoder, target, classes = vocabulary
    saved = {
        "format": VOCABULARY_FORMAT,
        "version": VERSION,
        "target": target,
        "classes": None if classes is None else classes.tolist(),
        "encoder": write(encoder),
    }
    with atomic_write(path) as file:
        file.write(json.dumps(saved).encode())


def read_vocabulary(path: FilePath) -> Vocabulary:
    try:
        with open(path, "rb") as file:
            saved = json.load(file)
        if saved["format"] != VOCABULARY_FORMAT or saved["version"] > VERSION:
            raise ValueError("it has another format, or a newer version")
        encoder, target = read(saved["encoder"]), saved["target"]
        if not encoder.__sklearn_is_fitted__():
            raise ValueError("it has no columns")
        classes = (
            None
            if saved["classes"] is None
            else np.array(saved["classes"]).reshape(max(len(saved["classes"]), 2))
        )
        return Vocabulary(encoder, None if target is None else str(target), classes)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ValueError(
            f"{path} can't be read as a vocabulary ({error}). Give a file that --save-vocabulary "
            "wrote, or a model that was trained on a table."
        ) from None
