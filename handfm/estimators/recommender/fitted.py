"""`Fitted`: all that a recommender has learnt, and its form in a saved file."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from handfm.data.layout import aligned_copy
from handfm.data.limits import MAX_FACTORS
from handfm.data.log import Blocks, Log
from handfm.data.rows import Array
from handfm.encoding.encoder import Encoder
from handfm.estimators.archive import Archive, Header, require
from handfm.estimators.epochs import Record, Run
from handfm.estimators.recommender.sides import Side, as_array, as_id, placed
from handfm.reference.batch import Arrays
from handfm.solvers.ranking.weights import Weights


def blocks_for(n_logged: int, n_periods: int, items: Side, users: Side) -> Blocks:
    sizes = n_logged, n_logged, n_logged if n_periods else 0, n_periods
    return Blocks(*np.cumsum([*sizes, items.features.shape[1], users.features.shape[1]]).tolist())


@dataclass
class Fitted:
    """The weights, and the histories and features without which they would score nothing."""

    users: Side
    items: Side
    log: Log
    weights: Weights
    history: list[Record] = field(default_factory=list)
    best_epoch: int = 0
    run: Run | None = None  # a `fit` that has not come to its end
    search: list[Record] = field(default_factory=list)  # in a refit: the history before it

    @cached_property
    def counts(self) -> Array:
        """(items that the log has,) how many users took each."""
        return np.bincount(self.log.item, minlength=self.weights.blocks.history)

    @cached_property
    def item_rows(self) -> Any:
        """Each item's side of an FM row: its id, if the log has it, and then its features."""
        from scipy.sparse import csr_array

        blocks, n_items = self.weights.blocks, len(self.items.ids)
        indptr = np.minimum(np.arange(n_items + 1), blocks.history)
        ids = np.ones(blocks.history, np.float32), np.arange(blocks.history), indptr
        features = placed(self.items.features, blocks.item_features, blocks.end)
        return (csr_array(ids, features.shape) + features).sorted_indices()

    def user_rows(self, features: Any) -> Any:
        return placed(features, self.weights.blocks.user_features, self.weights.blocks.end)

    @cached_property
    def item_vectors(self) -> Array:
        return self.weights.item_vectors(self.item_rows, self.counts)

    @cached_property
    def query_vectors(self) -> Array:
        return self.weights.query_vectors(self.log, self.user_rows(self.users.features))

    def forget_vectors(self) -> None:
        """Call this when the weights change."""
        for name in ("item_vectors", "query_vectors"):
            vars(self).pop(name, None)

    def to_archive(self, training_state: bool) -> tuple[Header, Arrays]:
        weights, run = self.weights, self.run if training_state else None
        header: Header = {
            "blocks": weights.blocks,
            "seed": weights.seed,
            "epochs": weights.epochs,
            **{name: getattr(self, name) for name in ("history", "best_epoch", "search")},
            "run": run and run.numbers(),
        }
        arrays = weights.mean | weights.params
        arrays |= {f"log_{name}": array for name, array in self.log._asdict().items()}
        for name, side in (("users", self.users), ("items", self.items)):
            encoder = side.encoder and side.encoder._to_state()
            header[name] = {"column": side.column, "ids": side.ids.tolist(), "encoder": encoder}
            arrays |= {f"{name}_{part}": getattr(side.features, part) for part in _SPARSE}
        if run is not None:
            arrays |= {f"moving_{name}": array for name, array in weights.moving.items()}
            arrays |= {f"best_{name}": array for name, array in run.best_params.items()}
        return header, arrays

    @classmethod
    def from_archive(cls, saved: Archive) -> Fitted:
        header = saved.header
        users, items = _side(saved, "users"), _side(saved, "items")
        blocks = Blocks(*map(int, header["blocks"]))
        n_periods = blocks.item_features - blocks.period
        require(0 < blocks.history <= len(items.ids) and n_periods >= 0, "the number of items")
        require(blocks == blocks_for(blocks.history, n_periods, items, users), "the features")
        k = saved.shape("V")[-1]
        require(1 <= k <= MAX_FACTORS, "the number of factors")
        shapes = {"w": (blocks.end,), "V": (blocks.end, k)}
        mean = {name: saved.read(name, shape, np.float32) for name, shape in shapes.items()}
        use = saved.read("use", (3,), np.float32)
        require(blocks.has_time or not use[1:].any(), "the use of time")
        weights = Weights(blocks, mean, {"use": use}, int(header["seed"]), int(header["epochs"]))

        fitted = cls(users, items, _log(saved, len(users.ids), blocks.history), weights)
        fitted.history, fitted.search = ([*map(dict, header[n])] for n in ("history", "search"))
        fitted.best_epoch = int(header["best_epoch"])
        if header["run"] is not None:
            fitted.run = Run.from_numbers(header["run"])
            fitted.run.best_params = (
                {"use": saved.like("best_use", use)} if "best_use" in saved else {}
            )
            weights.moving["w"] = saved.like("moving_w", mean["w"])
            weights.moving["V"] = aligned_copy(saved.like("moving_V", mean["V"]))
            weights.moving["G"] = saved.read("moving_G", (blocks.end, 2), np.float32)
        return fitted


_SPARSE = ("data", "indices", "indptr")


def _side(saved: Archive, name: str) -> Side:
    from scipy.sparse import csr_array

    header = saved.header[name]
    ids = as_array([as_id(id) for id in header["ids"]])
    encoder = header["encoder"] and Encoder._from_state(header["encoder"])
    parts = tuple(saved.read(f"{name}_{part}") for part in _SPARSE)
    features = csr_array(parts, (len(ids), encoder.n_features_ if encoder else 0), np.float32)
    features.check_format(full_check=True)
    return Side(str(header["column"]), ids, features, encoder)


def _log(saved: Archive, n_users: int, n_logged: int) -> Log:
    indptr = saved.read("log_indptr", (n_users + 1,), np.int64)
    item, time = (saved.read(f"log_{name}", (indptr[-1],), np.int32) for name in ("item", "time"))
    require(indptr[0] == 0 and np.diff(indptr).min() >= 0, "the histories")
    require(item.min() >= 0 and item.max() < n_logged, "the histories")
    return Log(indptr, item, time)
