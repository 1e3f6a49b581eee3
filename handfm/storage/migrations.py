"""Every migration from an earlier format version.

A migration rewrites what was stored into the current format, which is then read as usual.
"""

import io
import sys
import unicodedata
from types import ModuleType
from typing import Any

import numpy as np

from handfm.data.interactions import SHARED
from handfm.data.statistics import Scales
from handfm.encoding.assembly import FeatureNames
from handfm.encoding.categories import stable_hash
from handfm.encoding.encoder import Encoder
from handfm.encoding.fitting import KINDS
from handfm.encoding.notation import Notation
from handfm.encoding.values import moment, number_or_word
from handfm.storage import archive
from handfm.storage.archive import Archive, Header

# Saved files, which pickles have also held since version 2.


def upgrade_archive(saved: Archive) -> None:
    """Bring the header up to the current version, one version at a time."""
    for upgrade in (_from_version_1, _from_version_2)[max(saved.header["version"], 1) - 1 :]:
        upgrade(saved, saved.header)


def _from_version_1(saved: Archive, header: Header) -> None:
    """Version 1 left the loss and the sizes to be inferred, and had no digests."""
    header["loss"] = "logistic" if "classes" in saved else "squared"
    header["sizes"] = {"n_factors": saved.shape("V")[-1]}
    header["sizes"] |= {"attention_size": saved.shape("b")[0]} if "b" in saved else {}
    header |= {"field_aware": len(saved.shape("V")) == 3, "digest": None, "offset": 0, "gain": 1}
    header["run"] = header["run"] and header["run"] | {"digest": ""}


def _from_version_2(saved: Archive, header: Header) -> None:
    """Version 2 kept less of a fit."""
    if "blocks" in header:
        _from_recommender_2(saved, header)
    is_validated = any(name.startswith("valid_") for name in (header["history"] or [{}])[0])
    is_linear = "paired" in saved and not saved.read("paired").any()
    is_linear &= header.get("settings", {}).get("linear_only") is None
    header |= {"source": {}, "validated_epochs": header["best_epoch"] * is_validated}
    header |= {"is_linear": is_linear, "is_pooled": False, "centres": None, "sketch_size": 0}
    header |= {"has_probit_scores": "draws" in header, "unexplained": 1}
    header["passes"] = [{"stage": "training"} | record for record in header["history"]]


def _from_recommender_2(saved: Archive, header: Header) -> None:
    """A recommender had no weights, repeats or updates, and wrote checkpoints during its refit."""
    header |= {"blocks": [*header["blocks"], header["blocks"][-1]], "date_order": ""}
    item = saved.read("log_item")
    saved.supplied = {"log_weight": np.ones(item.shape, np.float32), "times": np.zeros(0)}
    saved.supplied["decay"] = (0.9 ** np.arange(256)).astype(np.float32)
    if header["run"] is None:  # AdaGrad's sums were not kept. These are typical of a trained model
        saved.supplied["G"] = np.full((saved.shape("V")[0], 2), (1000, 50), np.float32)
        return
    saved.aliases["G"] = "moving_G"
    header["run"]["refit"] = any("valid_ndcg" in r for r in header["search"] or header["history"])
    if header["search"]:  # go back to the end of early stopping, so that the refit runs again
        header["history"], header["epochs"] = header["search"], len(header["search"])
        header["best_epoch"] = header["run"]["best_epoch"]
        saved.aliases["best_use"] = "use"


def upgrade_recommender(saved: Archive, state: Any) -> None:
    """Before version 3, a past item had only vectors of its own. Subtract what is now added."""
    if "blocks" not in saved.header or saved.header["version"] >= 3:
        return
    blocks, weights = state.schema.blocks, state.weights
    for params in filter(None, (weights.mean, weights.moving)):
        v = state.schema.item_rows[: blocks.history] @ params["V"]
        for n in range(1 + blocks.has_time):
            params["V"][blocks[n] : blocks[n + 1]] -= SHARED[n] * v


# Encoders, wherever they are stored.


def upgrade_column(state: dict[str, Any]) -> dict[str, Any]:
    """Return the state of one field, with the keys that later versions added."""
    if "version" in state:
        return state
    categories, rare = list(state.get("categories", ())), list(state.get("rare", ()))
    seen = [*categories, *rare]
    # Before version 3, "NA" was a word to the encoder, and only a file's reader knew better.
    has_numbers = seen and None not in (number_or_word(text, "literal") for text in seen)
    # Cells are read with composed accents. Where both forms were stored, the composed one matches.
    composed, taken = {}, set(seen)
    for text in seen:
        composed[text] = text if (nfc := unicodedata.normalize("NFC", text)) in taken else nfc
        taken.add(nfc)
    added = {
        "version": 1 if state.get("literal", True) else 2,
        "among": "numbers" if has_numbers else "literal",
        "times": "either" if seen and all(map(moment, seen)) else "",
        "categories": [composed[text] for text in categories],
        "rare": [stable_hash(composed[text]) for text in rare],
        # Version 1 kept no total, so each feature is taken to have come twice.
        "n_counted": state.get("n_counted") or len(seen) + len(categories),
    }
    return Notation()._asdict() | state | added


# Pickles, which name their classes by module.


class _Attributes:
    """Takes the place of a class that has changed, and only holds what was pickled."""


_COLUMNS = {column.__name__: column for column in KINDS.values()}
_OLD_MODULES: dict[str, dict[str, Any]] = {
    "handfm.data.assembly": {"FeatureNames": FeatureNames},
    "handfm.data.columns": _COLUMNS,
    "handfm.data.encoder": {"Encoder": Encoder},
    "handfm.data.tables.amounts": _COLUMNS,
    "handfm.data.tables.categories": _COLUMNS,
    "handfm.estimators.schema": {"Schema": _Attributes},
    "handfm.estimators.training": {"Run": _Attributes},
    "handfm.estimators.weights": {"Weights": _Attributes, "Scales": Scales},
}
# Pickle imports `handfm` before it looks for a module in it, so these names are there in time.
sys.modules["handfm.estimators.models"] = sys.modules["handfm"]
for _name, _classes in _OLD_MODULES.items():
    vars(sys.modules.setdefault(_name, ModuleType(_name))).update(_classes)


def upgrade_encoder_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Version 1 pickled an encoder's own attributes, with its columns as objects."""
    if "attributes" in attributes:
        return attributes
    old: Any = Encoder()
    vars(old).update({name: v for name, v in attributes.items() if name != "_field_columns"})
    for column in attributes.get("_columns", ()):
        notation = Notation(column.separator, only_numbers=getattr(column, "only_numbers", False))
        vars(column).update(notation=notation, n_counted=0)
    state = old.__getstate__()
    for column in state["fitted"]["columns"] if state["fitted"] else ():
        column.pop("version", None)  # so that `upgrade_column` does the rest
    return state


def upgrade_estimator_pickle(attributes: dict[str, Any]) -> dict[str, Any]:
    """Version 1 pickled the fitted objects themselves. Write them as a file of that version."""
    if "_weights" not in attributes:
        return attributes
    weights, schema, run = (attributes.pop(name) for name in ("_weights", "_schema", "_run"))
    header = {name: getattr(weights, name) for name in ("model", "seed", "epochs", "steps")}
    header |= {"version": 1, "normalize": schema.normalize, "n_fields": schema.n_fields}
    header |= {"history": attributes.pop("history_"), "best_epoch": attributes.pop("best_epoch_")}
    header["optimizer"] = weights.optimizer if weights.state else None
    header |= {"scales": weights.scales._asdict(), "target": attributes.pop("_target_name", None)}
    header["encoder"] = schema.encoder and {
        "settings": schema.encoder.get_params(),
        "fitted": schema.encoder.__getstate__()["fitted"],
    }
    for key in ("feature_names", "field_names"):
        header[key] = getattr(schema, key) and list(getattr(schema, key))
    header["run"] = run and {k: v for k, v in vars(run).items() if k != "best_params"}
    arrays = {name: getattr(weights, name) for name in ("paired", "counts", "magnitudes")}
    arrays |= {"classes": attributes.pop("classes_", None), "column_fields": schema.column_fields}
    arrays |= weights.params | {f"best_{n}": a for n, a in (run.best_params if run else {}).items()}
    for name, slots in weights.state.items():
        arrays |= {f"state{slot}_{name}": array for slot, array in enumerate(slots)}
    archive.write(file := io.BytesIO(), header, {n: a for n, a in arrays.items() if a is not None})
    return attributes | {"_fitted": file.getvalue()}
