"""libffm's binary model file, in and out.

It is little-endian: int32 features, fields and k; a byte that says whether rows are
normalised; then float32 of shape (features, fields, ⌈k/4⌉, 2, 4). On the axis of length 2,
the first holds V, padded with zeros, and the second holds AdaGrad's sums. A build of libffm
without SSE has 1 in place of each 4.
"""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from handfm.data.limits import MAX_FACTORS, MAX_FIELDS, require_memory
from handfm.data.messages import either, option, setting
from handfm.data.rows import MAX_INDEX, Array
from handfm.encoding.schema import Schema
from handfm.io.opening import FilePath, atomic_write
from handfm.losses import LOSSES
from handfm.models.ffm import FFM
from handfm.solvers.weights import Weights
from handfm.training import FittedState

_HEADER = struct.Struct("<iiiB")
_LANES = 4
_BLOCK = 2**20  # numbers converted at a time, so that V is never held twice


class NotLibffmError(ValueError):
    """The file is something else altogether."""


def read(path: FilePath) -> FittedState[Schema, Weights]:
    with open(os.fspath(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        n_features, n_fields, k, normalize = _checked_header(file.read(_HEADER.size), size, path)
        require_memory(size, f"Loading {path}", "Use a machine with more memory.")
        weights = Weights.zeros(FFM(k), LOSSES["logistic"], (n_features, n_fields), "float32")
        lanes = _lanes(file, size, n_features * n_fields, k)
        weights.allocate_pooled_state("adagrad")
        for block in _blocks(weights.params["V"]):
            V, G = weights.params["V"][block], weights.state["V"][0][block]
            shape = (len(V), n_fields, -(-k // lanes), 2, lanes)
            stored = np.frombuffer(file.read(4 * int(np.prod(shape))), "<f4").reshape(shape)
            padded, sums = (stored[..., i, :].reshape(len(V), n_fields, -1) for i in (0, 1))
            if not np.isfinite(stored).all() or padded[..., k:].any():
                raise ValueError(
                    f"{path} holds NaN, infinity or stray numbers: it is damaged, or its training "
                    "diverged. Copy or train it again."
                )
            V[...], G[...] = padded[..., :k], sums[..., :k].mean(-1, keepdims=True).clip(1)
    weights.counts[...] = 1  # so that training does not initialize any V again
    schema = Schema("float32", normalize, True, n_features, n_fields, classes=np.array([0, 1]))
    return FittedState(schema, weights)


def write(path: FilePath, state: FittedState[Schema, Weights], estimator: str) -> None:
    """Write the factors, if they are the whole model. `estimator` is its name, for errors."""
    weights, schema = state.weights, state.schema
    if weights.draws:
        raise ValueError(
            f"libffm's format can't hold draws. Train with {setting('solver', 'sgd')} or "
            f"{setting('solver', 'als')}."
        )
    is_ffm = isinstance(weights.model, FFM) and weights.loss.is_binary
    if not is_ffm or weights.params["w0"] or weights.params["w"].any():
        what = "a bias or a linear term" if is_ffm else f"this {estimator}"
        raise ValueError(
            f"libffm's format can't hold {what}. Train an FFM for two classes, with "
            f"{setting('fit_intercept', False)} and {setting('fit_linear', False)}, or "
            f"{either('use save_onnx', 'export to a name that ends in .onnx')}."
        )
    if schema.numbering is not None:
        raise ValueError(
            "libffm can't number each field's indices apart, as this model does. Train on a file "
            f"in which no two fields share an index, or with {option('per_field', False)}."
        )
    V = weights.params["V"]
    n_features, n_fields, k = V.shape
    if max(V.max(), -V.min()) > np.finfo(np.float32).max:
        raise ValueError("The factors are too large for libffm's float32. Scale the values.")
    with atomic_write(path) as file:
        file.write(_HEADER.pack(n_features, n_fields, k, schema.normalize))
        for block in (V[rows] for rows in _blocks(V)):
            padded = np.pad(block, [(0, 0), (0, 0), (0, -k % _LANES)])
            stored = np.ones((len(block), n_fields, -(-k // _LANES), 2, _LANES), "<f4")
            stored[..., 0, :] = padded.reshape(len(block), n_fields, -1, _LANES)
            file.write(stored.data)


def _checked_header(header: bytes, size: int, path: FilePath) -> tuple[int, int, int, bool]:
    n_features, n_fields, k, normalize = _HEADER.unpack(header.ljust(_HEADER.size, b"\xff"))
    if min(n_features, n_fields, k) < 1 or normalize > 1:
        raise NotLibffmError(f"{path} is not a libffm model. Give a file that ffm-train wrote.")
    sizes = f"{n_features:,} features, {n_fields:,} fields and k = {k:,}"
    expected = _size(n_features * n_fields, k, _LANES)
    if size not in (expected, _size(n_features * n_fields, k, 1)):
        raise ValueError(
            f"{path} is truncated, damaged or no libffm model: it has {size:,} bytes, but its "
            f"header claims {sizes}, which take {expected:,}. Copy it again."
        )
    if n_features > MAX_INDEX or n_fields > MAX_FIELDS or k > MAX_FACTORS:
        raise ValueError(
            f"{path} has {sizes}. The limits are {MAX_INDEX:,}, {MAX_FIELDS:,} and "
            f"{MAX_FACTORS}. Train a smaller model."
        )
    return n_features, n_fields, k, bool(normalize)


def _size(n_vectors: int, k: int, lanes: int) -> int:
    return _HEADER.size + 4 * n_vectors * -(-k // lanes) * 2 * lanes


def _lanes(file: BinaryIO, size: int, n_vectors: int, k: int) -> int:
    """Which build wrote the file. If 4 divides k, only AdaGrad's sums tell: none is below 1."""
    if k % _LANES:
        return 1 if size == _size(n_vectors, k, 1) else _LANES
    start = np.frombuffer(file.read(4 * 2 * _LANES * 1024), "<f4")
    file.seek(_HEADER.size)
    fits = {lanes: np.all(start.reshape(-1, 2, lanes)[:, 1] >= 1) for lanes in (1, _LANES)}
    return 1 if fits[1] and not fits[_LANES] else _LANES


def _blocks(V: Array) -> Iterator[slice]:
    step = max(_BLOCK // V[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(V), step))
