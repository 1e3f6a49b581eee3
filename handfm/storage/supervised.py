"""The fitted state of a classifier or a regressor, as a header and arrays."""

import math
from typing import Any

import numpy as np

from handfm.data.layout import aligned_copy
from handfm.data.limits import MAX_FACTORS, MAX_HIDDEN_UNITS
from handfm.data.rows import MAX_INDEX, Rows, checked_indices
from handfm.data.statistics import Scales
from handfm.encoding.schema import Schema
from handfm.losses import LOSSES, Loss
from handfm.models import MODELS
from handfm.models.base import Model
from handfm.models.own import OwnModel
from handfm.reference.batch import Arrays
from handfm.solvers.one_vs_rest import ClassWeights
from handfm.solvers.weights import FEATURE_STATISTICS, Draw, Weights
from handfm.storage import encoders
from handfm.storage.archive import Archive, Header, UnusableError, require
from handfm.training import FittedState

_ROW = ("indptr", "indices", "values", "fields")
_NUMBERS = {"steps": int, "validated_epochs": int, "is_linear": bool, "offset": float}
_NUMBERS |= {"gain": float, "unexplained": float, "has_probit_scores": bool}


def prefix(model: Model) -> str:
    """A user's own blocks get a prefix, so that they may have the name of any other array."""
    return "" if model.has_kernel else "block."


def write(state: FittedState[Schema, Weights], training_state: bool) -> tuple[Header, Arrays]:
    weights, schema, model = state.weights, state.schema, state.weights.model
    header: Header = {
        "model": model.name,
        "loss": weights.parts[0].loss.name,
        "sizes": model.sizes,
        "normalize": schema.normalize,
        "field_aware": schema.field_aware,
        "n_fields": schema.n_fields,
        "encoder": schema.encoder and encoders.write(schema.encoder),
        "feature_names": None if schema.encoder else _listed(schema.feature_names),
        "field_names": None if schema.encoder else _listed(schema.field_names),
        "target": schema.target_name,
        "source": schema.source,
        "centres": schema.centres and {name: getattr(schema.centres, name) for name in _ROW},
    }
    arrays = {name: getattr(schema, name) for name in ("classes", "column_fields", "mean_totals")}
    arrays = {name: array for name, array in arrays.items() if array is not None}
    # During a fit, a model that is saved for use is the best epoch so far.
    best = state.unfinished_fit.best_params if state.unfinished_fit and not training_state else {}
    if len(weights.parts) > 1:
        header["one_vs_rest"] = [{} for _ in weights.parts]
    for part, (own_header, key) in zip(weights.parts, _places(header), strict=True):
        params = {name: best.get(key + name, theta) for name, theta in part.params.items()}
        found, blocks = _write_weights(part, params, training_state)
        own_header |= found
        arrays |= {key + name: array for name, array in blocks.items()}
    return header, arrays


def _places(header: Header) -> list[tuple[Header, str]]:
    """Return the header of each set of weights, and the prefix of its arrays."""
    return [(own, f"{c}.") for c, own in enumerate(header.get("one_vs_rest", ()))] or [(header, "")]


def _write_weights(weights: Weights, params: Arrays, training_state: bool) -> tuple[Header, Arrays]:
    header: Header = {
        **{name: getattr(weights, name) for name in _NUMBERS},
        "digest": weights.digest,
        "sketch_size": len(weights.sketch),
        "is_pooled": weights.is_pooled or not training_state,
        "scales": weights.scales._asdict(),
        "optimizer": weights.optimizer,
    }
    blocks = dict(params)
    if weights.draws:  # no single draw may pass for the model, so the plain names are unused
        each = [draw.params for draw in weights.draws]
        blocks = {f"draws_{name}": np.stack([one[name] for one in each]) for name in blocks}
        header["draws"] = [{"sweep": d.sweep, "noise_std": d.noise_std} for d in weights.draws]
    blocks |= {f"lead_{name}": lead for name, lead in weights.lead.items() if training_state}
    for name, slots in (weights.state if training_state else weights.pooled_state()).items():
        blocks |= {f"state{slot}_{name}": array for slot, array in enumerate(slots)}
    arrays = {prefix(weights.model) + name: theta for name, theta in blocks.items()}
    return header, arrays | {n: getattr(weights, n) for n in (*FEATURE_STATISTICS, "sketch")}


def read(saved: Archive, own_model: Any) -> FittedState[Schema, Any]:
    sizes = saved.header["sizes"]
    for name in sizes.keys() - {"n_classes"}:  # the list of classes confirms that one
        most, given = (
            MAX_HIDDEN_UNITS if name == "hidden_sizes" else MAX_FACTORS,
            np.ravel(sizes[name]),
        )
        require(given.dtype.kind == "i" and 1 <= given.min() <= given.max() <= most, name)
    if saved.header["model"] != OwnModel.name:
        model = MODELS[saved.header["model"]](**sizes)
    else:
        try:
            model = OwnModel(own_model, **sizes)
        except ValueError as error:
            raise UnusableError(
                f"{saved.name} holds the parameters of a model of your own, and never its code. "
                f"Open it in Python, with handfm.load(path, model=mine). {error}"
            ) from None
    schema = _schema(saved, saved.header)
    places, loss = _places(saved.header), LOSSES[saved.header["loss"]]
    n_scores = len(places) * math.prod(model.score_shape)
    is_right = n_scores == (schema.n_classes if schema.n_classes > 2 else 1)
    require(is_right and (loss.name == "softmax") == bool(model.score_shape), "the list of classes")
    means = schema.mean_totals
    require(means is None or (means.ndim == 2 and len(means) == n_scores), "mean_totals")
    parts = [_weights(saved.within(key), own, model, loss, schema) for own, key in places]
    return FittedState(schema, ClassWeights(parts) if len(parts) > 1 else parts[0])


def _schema(saved: Archive, header: Header) -> Schema:
    counts, n_fields = saved.within(_places(header)[0][1]).read("counts"), int(header["n_fields"])
    require(counts.ndim == 1 and 0 < len(counts) <= MAX_INDEX, "the number of features")
    require(counts.dtype in (np.float32, np.float64), f"the type {counts.dtype}")
    encoder = column_fields = classes = None
    feature_names, field_names = header["feature_names"], header["field_names"]
    if header["encoder"] is not None:
        encoder = encoders.read(header["encoder"])
        feature_names, field_names = encoder._names, encoder._field_names
    for names, count in ((feature_names, len(counts)), (field_names, n_fields)):
        require(names is None or len(names) == count, "the number of features or fields")
    if "column_fields" in saved:
        fields = saved.read("column_fields", counts.shape)
        column_fields, _ = checked_indices(fields, "field", n_fields)
    if LOSSES[header["loss"]].has_classes:
        classes = saved.read("classes")
        require(
            classes.ndim == 1 and len(np.unique(classes)) == len(classes) >= 2,
            "the list of classes",
        )
    centres = Rows(**header["centres"], n_features=len(counts)) if header["centres"] else None
    return Schema(
        dtype=counts.dtype.name,
        normalize=bool(header["normalize"]),
        field_aware=bool(header["field_aware"]),
        n_features=len(counts),
        n_fields=n_fields,
        encoder=encoder,
        column_fields=column_fields,
        feature_names=feature_names,
        field_names=field_names,
        classes=classes,
        target_name=None if header["target"] is None else str(header["target"]),
        source=dict(header["source"]),
        centres=centres,
        mean_totals=saved.read("mean_totals", dtype=float) if "mean_totals" in saved else None,
    )


def _weights(saved: Archive, header: Header, model: Model, loss: Loss, schema: Schema) -> Weights:
    require(schema.field_aware == model.field_aware or not model.has_kernel, "the use of fields")
    drawn = header.get("draws", [])
    for name, shape in model.shapes(*schema.shape).items():  # before any memory is allocated
        if drawn:
            name, shape = f"draws_{name}", (len(drawn), *shape)
        found = saved.shape(stored) if (stored := prefix(model) + name) in saved else None
        if found != shape and not model.has_kernel:
            raise UnusableError(
                f"{saved.name} is not of this model: start gives the block {name!r} the shape "
                f"{shape}, and the file has {found}. Pass the model that it was trained with."
            )
        require(found == shape, f"the shape of {name}")
    optimizer = header["optimizer"] or "sgd"
    # A model that only predicts never expands a pooled state, and so needs half the memory.
    allocated = "sgd" if header["is_pooled"] else optimizer
    weights = Weights.zeros(model, loss, schema.shape, schema.dtype, allocated)
    if header["is_pooled"]:
        weights.allocate_pooled_state(optimizer)
    arrays: dict[str, Any] = {name: getattr(weights, name) for name in FEATURE_STATISTICS}
    if drawn:
        weights.draws = _draws(saved, drawn, weights.params)
    for name, theta in () if drawn else weights.params.items():
        slots = {f"state{slot}_{name}": a for slot, a in enumerate(weights.state[name])}
        arrays |= {prefix(model) + key: a for key, a in ({name: theta} | slots).items()}
    for name, array in arrays.items():
        array[...] = saved.like(name, array)

    vars(weights).update({name: kind(header[name]) for name, kind in _NUMBERS.items()})
    weights.digest = header["digest"]
    weights.lead = {n: saved.read(f"lead_{n}") for n in weights.params if f"lead_{n}" in saved}
    if header["sketch_size"]:
        weights.sketch = saved.read("sketch", (header["sketch_size"],), np.uint64)
    weights.scales = scales = Scales(*(float(header["scales"][name]) for name in Scales._fields))
    require(all(0 <= size < math.inf for size in scales._replace(mean=abs(scales.mean))), "a scale")
    require(min(scales.target, scales.weight) > 0 and weights.magnitudes.min() > 0, "a scale")
    return weights


def _draws(saved: Archive, drawn: list[Header], like: Arrays) -> tuple[Draw, ...]:
    draws = tuple(Draw(int(d["sweep"]), {}, float(d["noise_std"]), {}) for d in drawn)
    require(all(0 < draw.noise_std < 1e150 for draw in draws), "a draw's noise")
    for name, theta in like.items():
        stacked = saved.read(f"draws_{name}", dtype=theta.dtype)
        for draw, values in zip(draws, stacked, strict=True):
            draw.params[name] = aligned_copy(values) if theta.ndim else np.array(values)
    return draws


def _listed(names: Any) -> list[str] | None:
    return None if names is None else [str(name) for name in names]
