"""`Fitted`: all that a classifier or a regressor has learnt, and its form in a saved file."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handfm.data.layout import aligned_copy
from handfm.data.limits import MAX_FACTORS
from handfm.data.rows import MAX_INDEX, Array, checked_indices
from handfm.data.survey import Scales
from handfm.encoding.encoder import Encoder
from handfm.estimators import targets
from handfm.estimators.archive import Archive, Header, UnusableError, require
from handfm.estimators.epochs import Record, Run
from handfm.estimators.reading import Schema
from handfm.losses import LOSSES
from handfm.models.base import Model
from handfm.reference.batch import Arrays
from handfm.solvers.weights import FACTS, Draw, Weights

_NUMBERS = {"seed": int, "epochs": int, "steps": int, "offset": float, "gain": float}


@dataclass
class Fitted:
    """How rows are read, the weights that score them, and how training went."""

    schema: Schema
    weights: Weights
    classes: Array | None = None
    history: list[Record] = field(default_factory=list)
    best_epoch: int = 0
    run: Run | None = None  # a `fit` that has not come to its end
    target_name: str | None = None  # the column that the command line trained on

    def to_archive(self, training_state: bool) -> tuple[Header, Arrays]:
        weights, schema, run, model = self.weights, self.schema, self.run, self.weights.model
        header: Header = {
            "model": model.name,
            "loss": weights.loss.name,
            "sizes": weights.sizes,
            "normalize": schema.normalize,
            "field_aware": schema.field_aware,
            "n_fields": schema.n_fields,
            "encoder": schema.encoder and schema.encoder._to_state(),
            "feature_names": None if schema.encoder else _listed(schema.feature_names),
            "field_names": None if schema.encoder else _listed(schema.field_names),
            "history": self.history,
            "best_epoch": self.best_epoch,
            "target": self.target_name,
            **{name: getattr(weights, name) for name in (*_NUMBERS, "digest")},
            "scales": weights.scales._asdict(),
            "optimizer": weights.optimizer if training_state else None,
            "run": run.numbers() if training_state and run is not None else None,
        }
        best = {} if run is None else run.best_params
        # Without its state, a model saved in a callback is what `fit` would end with.
        blocks = dict(weights.params) if training_state else weights.params | best
        if weights.draws:  # no one of them may pass for the model, so the plain names are unused
            each = [draw.params for draw in weights.draws]
            blocks = {f"draws_{name}": np.stack([one[name] for one in each]) for name in blocks}
            header["draws"] = [{"sweep": d.sweep, "noise_std": d.noise_std} for d in weights.draws]
        elif training_state:
            blocks |= {f"best_{name}": theta for name, theta in best.items()}
            for name, state in weights.state.items():
                blocks |= {f"state{slot}_{name}": array for slot, array in enumerate(state)}
        arrays = {model.prefix + name: theta for name, theta in blocks.items()}
        arrays |= {name: getattr(weights, name) for name in FACTS}
        optional = {"classes": self.classes, "column_fields": schema.column_fields}
        return header, arrays | {name: a for name, a in optional.items() if a is not None}

    @classmethod
    def from_archive(cls, saved: Archive, models: list[Model], has_classes: bool) -> Fitted:
        """`models` are those that the estimator can have."""
        header = saved.header | (_from_version_1(saved) if saved.header["version"] == 1 else {})
        matching = [model for model in models if model.name == header["model"]]
        require(len(matching) == 1, "the kind of model")
        require(LOSSES[header["loss"]].has_units != has_classes, "the loss")
        schema = _schema(saved, header)
        weights = _weights(saved, header, matching[0], schema)
        fitted = cls(schema, weights, None, [dict(record) for record in header["history"]])
        fitted.best_epoch = int(header["best_epoch"])
        fitted.target_name = None if header["target"] is None else str(header["target"])
        if has_classes:
            targets.find_classes(classes := saved.read("classes", (2,)))
            fitted.classes = classes
        if header["run"] is not None:
            fitted.run = run = Run.from_numbers(header["run"])
            names = {name: f"{weights.model.prefix}best_{name}" for name in weights.params}
            if any(stored in saved for stored in names.values()):
                run.best_params = {n: saved.like(names[n], v) for n, v in weights.params.items()}
        return fitted


def _from_version_1(saved: Archive) -> Header:
    """The keys that version 2 added."""
    header, sizes = saved.header, {"n_factors": saved.shape("V")[-1]}
    return {
        "loss": "logistic" if "classes" in saved else "squared",
        "sizes": sizes | ({"attention_size": saved.shape("b")[0]} if "b" in saved else {}),
        "field_aware": len(saved.shape("V")) == 3,
        "digest": None,
        "offset": 0.0,
        "gain": 1.0,
        "run": header["run"] and header["run"] | {"digest": ""},
    }


def _schema(saved: Archive, header: Header) -> Schema:
    counts, n_fields = saved.read("counts"), int(header["n_fields"])
    require(counts.ndim == 1 and 0 < len(counts) <= MAX_INDEX, "the number of features")
    require(counts.dtype in (np.float32, np.float64), f"the type {counts.dtype}")
    encoder, column_fields = None, None
    feature_names, field_names = header["feature_names"], header["field_names"]
    if header["encoder"] is not None:
        encoder = Encoder._from_state(header["encoder"])
        feature_names, field_names = encoder._names, encoder._field_names
    for names, count in ((feature_names, len(counts)), (field_names, n_fields)):
        require(names is None or len(names) == count, "the number of features or fields")
    if "column_fields" in saved:
        column_fields, _ = checked_indices(
            saved.read("column_fields", counts.shape), "field", n_fields
        )
    form = counts.dtype.name, bool(header["normalize"]), bool(header["field_aware"])
    return Schema(*form, len(counts), n_fields, encoder, column_fields, feature_names, field_names)


def _weights(saved: Archive, header: Header, model: Model, schema: Schema) -> Weights:
    sizes = {name: int(header["sizes"][name]) for name in model.sizes}
    require(all(1 <= size <= MAX_FACTORS for size in sizes.values()), "the number of factors")
    require(schema.field_aware == model.field_aware or not model.has_kernel, "the use of fields")
    drawn = header.get("draws", [])
    for name, shape in model.shapes(*schema.shape, sizes).items():  # before any memory is taken
        if drawn:
            name, shape = f"draws_{name}", (len(drawn), *shape)
        found = saved.shape(stored) if (stored := model.prefix + name) in saved else None
        if found != shape and not model.has_kernel:
            raise UnusableError(
                f"{saved.name} is not of this model: start gives the block {name!r} the shape "
                f"{shape}, and the file has {found}. Pass the model that it was trained with."
            )
        require(found == shape, f"the shape of {name}")
    optimizer = header["optimizer"] or "sgd"
    loss = LOSSES[header["loss"]]
    weights = Weights.zeros(model, loss, sizes, schema.shape, schema.dtype, optimizer)
    arrays: dict[str, Any] = {name: getattr(weights, name) for name in FACTS}
    if drawn:
        weights.draws = _draws(saved, drawn, weights.params)
    for name, theta in () if drawn else weights.params.items():
        states = {f"state{slot}_{name}": a for slot, a in enumerate(weights.state[name])}
        arrays |= {model.prefix + key: a for key, a in ({name: theta} | states).items()}
    for name, array in arrays.items():
        array[...] = saved.like(name, array)

    vars(weights).update({name: kind(header[name]) for name, kind in _NUMBERS.items()})
    weights.digest = header["digest"]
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
