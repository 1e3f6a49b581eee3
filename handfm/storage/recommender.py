"""The fitted state of a recommender, as a header and arrays."""

import numpy as np

from handfm.data.limits import MAX_FACTORS
from handfm.data.log import Blocks, Log
from handfm.encoding.catalogue import Catalogue
from handfm.encoding.entities import Entities, as_array
from handfm.reference.batch import Arrays
from handfm.solvers.ranking.weights import RankingWeights
from handfm.storage import encoders
from handfm.storage.archive import Archive, Header, require
from handfm.training import FittedState

State = FittedState[Catalogue, RankingWeights]
_SPARSE = ("data", "indices", "indptr")


def write(state: State, training_state: bool) -> tuple[Header, Arrays]:
    catalogue, weights = state.schema, state.weights
    header: Header = {"blocks": weights.blocks}
    arrays = weights.mean | weights.params
    arrays |= {f"log_{name}": array for name, array in catalogue.log._asdict().items()}
    for name, side in (("users", catalogue.users), ("items", catalogue.items)):
        encoder = side.encoder and encoders.write(side.encoder)
        header[name] = {"column": side.column, "ids": side.ids.tolist(), "encoder": encoder}
        arrays |= {f"{name}_{part}": getattr(side.features, part) for part in _SPARSE}
    if training_state:
        arrays |= {f"moving_{name}": array for name, array in weights.moving.items()}
    return header, arrays


def read(saved: Archive) -> State:
    users, items = _entities(saved, "users"), _entities(saved, "items")
    blocks = Blocks(*map(int, saved.header["blocks"]))
    n_logged, n_periods = blocks.history, blocks.item_features - blocks.period
    require(0 < n_logged <= len(items.ids) and n_periods >= 0, "the number of items")
    catalogue = Catalogue(users, items, _log(saved, len(users.ids), n_logged), n_logged, n_periods)
    require(blocks == catalogue.blocks, "the features")
    k = saved.shape("V")[-1]
    require(1 <= k <= MAX_FACTORS, "the number of factors")
    shapes = {"w": (blocks.end,), "V": (blocks.end, k)}
    mean = {name: saved.read(name, shape, np.float32) for name, shape in shapes.items()}
    use = saved.read("use", (3,), np.float32)
    require(blocks.has_time or not use[1:].any(), "the use of time")
    weights = RankingWeights(params={"use": use}, blocks=blocks, mean=mean)
    if saved.header["run"] is not None:
        for name, shape in (shapes | {"G": (blocks.end, 2)}).items():
            weights.moving[name] = saved.read(f"moving_{name}", shape, np.float32)
    return FittedState(catalogue, weights)


def _entities(saved: Archive, name: str) -> Entities:
    from scipy.sparse import csr_array

    header = saved.header[name]
    require(set(map(type, header["ids"])) <= {int, str}, "the list of ids")
    encoder = header["encoder"] and encoders.read(header["encoder"])
    parts = tuple(saved.read(f"{name}_{part}") for part in _SPARSE)
    shape = len(header["ids"]), encoder.n_features_ if encoder else 0
    features = csr_array(parts, shape, np.float32)
    features.check_format(full_check=True)
    return Entities(str(header["column"]), as_array(header["ids"]), features, encoder)


def _log(saved: Archive, n_users: int, n_logged: int) -> Log:
    indptr = saved.read("log_indptr", (n_users + 1,), np.int64)
    item, time = (saved.read(f"log_{name}", (indptr[-1],), np.int32) for name in ("item", "time"))
    require(indptr[0] == 0 and np.diff(indptr).min() >= 0, "the histories")
    require(item.min() >= 0 and item.max() < n_logged, "the histories")
    return Log(indptr, item, time)
