"""An `Encoder` as plain data, and back.

The kernels trust the feature numbers that an encoder gives, so `restore` checks them all.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from handfm.data.rows import MAX_INDEX
from handfm.encoding.amounts import Binned, Scaled, Vector
from handfm.encoding.categories import Categorical, Hashed, TimePart
from handfm.encoding.column import Column
from handfm.encoding.columns import KINDS, fields_of
from handfm.encoding.fitting import Fitted, check_settings
from handfm.encoding.kinds import Choice


def dump(encoder: Any) -> dict[str, Any]:
    """An unfitted encoder has settings only."""
    settings = {
        name: int(value) if isinstance(value, np.integer) else value
        for name, value in encoder.get_params().items()
    }
    if encoder.kinds is not None:
        settings["kinds"] = {str(name): kind for name, kind in encoder.kinds.items()}
    return {"settings": settings, "fitted": dump_fitted(encoder)}


def dump_fitted(encoder: Any) -> dict[str, Any] | None:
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


def restore(encoder_class: Any, state: Any) -> Any:
    try:
        encoder = encoder_class(**_get(state, "settings", dict))
        check_settings(encoder)
        if state["fitted"] is not None:
            encoder._adopt(restore_fitted(state["fitted"]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ValueError(f"The saved encoder is damaged: {cause}.") from None
    return encoder


def _dump_column(column: Column) -> dict[str, Any]:
    state: dict[str, Any] = {"start": column.start, "separator": column.separator}
    state["literal"] = column.is_literal
    if isinstance(column, Categorical):
        state |= {"categories": list(column.features), "features": list(column.features.values())}
        state |= {"rare": list(column.rare), "rare_counts": list(column.rare.values())}
        state |= {"only_numbers": column.only_numbers, "n_counted": column.n_counted}
    elif isinstance(column, Binned):
        state["edges"] = list(column.edges)
    elif isinstance(column, Scaled):
        state |= {"centre": column.centre, "scale": column.scale}
    elif isinstance(column, Hashed):
        state["size"] = column.size
    elif isinstance(column, Vector):
        state |= {"centres": column.centres.tolist(), "scales": column.scales.tolist()}
    return state


def restore_fitted(state: Any) -> Fitted:
    saved = _list(state, "columns", dict)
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

    min_count = _get(state, "min_count", int)
    _require(min_count >= 1, "min_count is below 1")
    checksum = None if state["checksum"] is None else _get(state, "checksum", int)
    return Fitted(choices, columns, n_features, min_count, checksum)


def _restore_fields(state: dict[str, Any]) -> list[Column]:
    _require(state["kind"] in (*KINDS, "drop"), f"{state['kind']!r} is not a kind")
    return [
        _restored(field, _get(state, field.part, dict) if isinstance(field, TimePart) else state)
        for field in fields_of(state["name"], Choice(state["kind"], ""))
    ]


def _restored(column: Column, state: dict[str, Any]) -> Column:
    state = {"literal": True, "n_counted": 0, **state}  # the first release saved neither
    column.separator, column.is_literal = (
        _get(state, "separator", str),
        _get(state, "literal", bool),
    )
    _require(column.separator != "", "a separator is empty")
    column.start = _get(state, "start", int)
    if isinstance(column, Categorical):
        column.features = _pairs(state, "categories", "features")
        column.rare = _pairs(state, "rare", "rare_counts")
        column.only_numbers = _get(state, "only_numbers", bool)
        column.n_counted = _get(state, "n_counted", int)
        _require(column.kind == "categorical" or not column.only_numbers, "only_numbers is wrong")
        _require(not column.rare.keys() & column.features.keys(), "a category is listed twice")
    elif isinstance(column, Binned):
        column.seen, column.edges = None, _list(state, "edges", float)
        bounds = [-math.inf, *column.edges, math.inf]
        _require(all(low < high for low, high in pairwise(bounds)), "bin edges do not rise")
    elif isinstance(column, Scaled):
        column.seen = None
        column.centre, column.scale = _get(state, "centre", float), _get(state, "scale", float)
        _require(math.isfinite(column.centre) and 0 < column.scale < math.inf, "a scale is wrong")
    elif isinstance(column, Hashed):
        column.size = _get(state, "size", int)
        _require(1 <= column.size <= Hashed.MAX_SIZE, "a hash size is out of range")
    elif isinstance(column, Vector):
        centres, scales = (np.array(_list(state, key, float)) for key in ("centres", "scales"))
        _require(len(centres) == len(scales), "centres and scales differ")
        _require(bool(np.isfinite([centres, scales]).all() and all(scales > 0)), "a scale is wrong")
        column.seen, column.size, column.centres, column.scales = None, len(scales), centres, scales
    return column


def _get(state: Any, key: str, expected: type) -> Any:
    _require(type(state[key]) is expected, f"{key} is not of type {expected.__name__}")
    return state[key]


def _list(state: Any, key: str, expected: type) -> list[Any]:
    items = _get(state, key, list)
    _require(set(map(type, items)) <= {expected}, f"{key} is not a list of {expected.__name__}")
    return list(items)


def _pairs(state: Any, keys: str, values: str) -> dict[str, int]:
    pairs = dict(zip(_list(state, keys, str), _list(state, values, int), strict=False))
    _require(len(pairs) == len(state[keys]) == len(state[values]), f"{keys} and {values} differ")
    return pairs


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
