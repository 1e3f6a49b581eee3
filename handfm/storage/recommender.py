"""The fitted state of a recommender, as a header and arrays."""

import numpy as np

from handfm.data.interactions import Blocks
from handfm.data.limits import MAX_FACTORS
from handfm.data.log import Log
from handfm.encoding.catalogue import Catalogue
from handfm.encoding.entities import Entities, as_array
from handfm.encoding.notation import DATE_ORDERS
from handfm.encoding.times import Times
from handfm.reference.batch import Arrays
from handfm.solvers.ranking.weights import RankingWeights
from handfm.storage import encoders
from handfm.storage.archive import Archive, Header, require
from handfm.training import FittedState

State = FittedState[Catalogue, RankingWeights]
_SPARSE = ("data", "indices", "indptr")


def write(state: State, training_state: bool) -> tuple[Header, Arrays]:
    catalogue, weights = state.schema, state.weights
    header: Header = {"blocks": weights.blocks, "date_order": catalogue.times.date_order}
    arrays = weights.mean | weights.params | {"G": weights.G, "decay": weights.decay}
    arrays["times"] = catalogue.times.distinct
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
    log, times = _log(saved, len(users.ids), n_logged), saved.read("times")
    require(times.ndim == 1 and (not len(times) or log.time.max() < len(times)), "the times")
    require(saved.header["date_order"] in ("", *DATE_ORDERS), "the order of dates")
    timing = Times(times, saved.header["date_order"])
    catalogue = Catalogue(users, items, log, n_logged, n_periods, blocks.has_repeats, timing)
    require(blocks == catalogue.blocks, "the features")
    k = saved.shape("V")[-1]
    require(1 <= k <= MAX_FACTORS, "the number of factors")
    shapes = {"w": (blocks.end,), "V": (blocks.end, k)}
    mean = {name: saved.read(name, shape, np.float32) for name, shape in shapes.items()}
    use = saved.read("use", (3,), np.float32)
    require(blocks.has_time or not use[1:].any(), "the use of time")
    G, decay = saved.read("G", (blocks.end, 2), np.float32), saved.read("decay", None, np.float32)
    require(G.min() > 0 and decay.ndim == 1 and len(decay) > 0, "the state of training")
    weights = RankingWeights(params={"use": use}, blocks=blocks, mean=mean, G=G, decay=decay)
    if saved.header["run"] is not None:
        for name, shape in shapes.items():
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
    weight = saved.read("log_weight", item.shape, np.float32)
    require(weight.min() >= 0, "the histories")
    return Log(indptr, item, time, weight)
