"""`Weights`: the parameters of a classifier or a regressor, with their optimizer's state."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros, as_lines, lengthened, padded, side_by_side, spare_rows
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.data.statistics import BLOCK, Scales
from handfm.losses import Loss
from handfm.models.base import Model, Shapes
from handfm.reference.batch import Arrays
from handfm.solvers.base import BaseWeights

STATE_ARRAYS = {"sgd": 0, "adagrad": 1, "adam": 2}  # how many each block of parameters has
PAST_SQUARES = 10  # what a row is taken to have added to G: ten epochs with a gradient of 1
ACCUMULATOR = 1.0  # AdaGrad's G starts here, so a feature's first few rows move it gently
FEATURE_STATISTICS = ("paired", "counts", "magnitudes")  # the attributes that describe features
_PROGRESS = ["seed", "epochs", "validated_epochs", "scales", "digest", "sketch", "is_linear"]
_PROGRESS += ["unexplained", "has_probit_scores", "offset", "gain"]
# Each use of random numbers has a stream of its own, so that one never disturbs another.
INITIALIZATION, SHARED_INITIALIZATION, ORDER, DROPOUT, THREADS = 0, 1, 3, 4, 5  # the split has 2


class Draw(NamedTuple):
    """What one sweep of a sampler drew. It never changes."""

    sweep: int  # counted from the beginning of the chain on these rows
    params: Arrays
    noise_std: float  # of a target around its score
    cache: dict[str, Any]


@dataclass(kw_only=True, eq=False)
class Weights(BaseWeights):
    """`params` has the parameters under the reference's names. The rest trains them further."""

    model: Model
    loss: Loss
    n_fields: int
    state: dict[str, tuple[Array, ...]]  # each block's optimizer state
    paired: Array  # (features,) False where a feature has no interactions
    counts: Array  # (features,) how many training rows have each feature. At 0, its V is 0
    magnitudes: Array  # (features,) the typical size of its values
    rates: Array  # (features, 4) scratch for SGD: the units and the λ of w and V
    capacity: int  # how many features the arrays' memory has room for
    optimizer: str = "sgd"
    is_pooled: bool = False  # whether `state` is a `pooled_state`, as after loading a file
    scales: Scales = Scales()
    digest: str | None = ""  # of the rows that were counted last, or None if that is unknown
    sketch: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # of all counted rows
    unexplained: float = 1.0  # the share of the target's spread that the last epoch left
    is_linear: bool = False  # whether the linear baseline won, so that no feature is ever paired
    has_probit_scores: bool = False  # a classifier's draws from format version 2 keep their scale
    offset: float = 0.0  # score = offset + gain × the formula's. Only a user's own model needs them
    gain: float = 1.0
    lead: Arrays = field(default_factory=dict)  # the steps minus `params`, if those are an average
    cache: dict[str, Any] = field(default_factory=dict)  # a backend's views of the arrays
    draws: tuple[Draw, ...] = ()  # if there are any, they are the model, and `params` is scratch

    @classmethod
    def zeros(
        cls,
        model: Model,
        loss: Loss,
        shape: tuple[int, int],
        dtype: Any,
        optimizer: str = "sgd",
        room: int = 0,
    ) -> Weights:
        """Allocate weights for `shape` = (features, fields), with `room` for more features."""
        n, n_fields = shape[0], max(shape[1], 1)
        spare = room + spare_rows(n + room)
        params, state, count = {}, {}, 1 + STATE_ARRAYS[optimizer]
        # A step needs a feature's four rates, its w and w's state together: half a cache line.
        numbers = aligned_zeros((n, 8), dtype, spare)
        for name, block in model.shapes(n, n_fields).items():
            if model.has_kernel and name == "w" and len(block) == 1:
                params[name], *arrays = numbers.T[4 : 4 + count]
            else:
                params[name], *arrays = _new_block(model, name, block, dtype, count, spare)
            state[name] = tuple(arrays)
        weights = cls(
            model=model,
            loss=loss,
            n_fields=n_fields,
            params=params,
            state=state,
            paired=aligned_zeros((n,), bool, spare),
            counts=aligned_zeros((n,), dtype, spare),
            magnitudes=aligned_zeros((n,), dtype, spare),
            rates=numbers[:, :4],
            capacity=n + room,
            optimizer=optimizer,
        )
        weights.paired[...], weights.magnitudes[...] = True, 1
        weights.reset_optimizer()
        return weights

    @property
    def parts(self) -> list[Weights]:
        """One-vs-rest has weights for each class. These are all of a model's."""
        return [self]

    @contextmanager
    def forgetting(self) -> Iterator[None]:
        """Forget all training, so that the block can train again in the same memory.

        If the block is interrupted, all but the parameters is restored. The caller restores those.
        """
        attributes = dict(vars(self))
        statistics = {name: attributes[name].copy() for name in FEATURE_STATISTICS}
        try:
            for theta in self.params.values():
                theta[...] = 0
            self.paired[...], self.counts[...], self.magnitudes[...] = True, 0, 1
            self.epochs, self.steps, self.scales, self.digest = 0, 0, Scales(), ""
            self.sketch = self.sketch[:0]
            self.reset_optimizer()
            yield
        except BaseException:
            vars(self).update(attributes, steps=0)
            for name, array in statistics.items():
                attributes[name][...] = array
            self.reset_optimizer()
            raise

    def model_params(self, features: Any = ...) -> Arrays:
        """Return the parameters that give the model's score, for these features only.

        The draws' mean score is that of one wide model, which has all their factors side by side.
        """
        if not self.draws:
            own = self.model.per_feature
            return {n: theta[features if n in own else ...] for n, theta in self.params.items()}
        each = [draw.params for draw in self.draws]
        V = np.concatenate([params["V"][features] for params in each], axis=-1)
        V /= math.sqrt(len(each))  # GIBBS.11
        w = np.mean([params["w"][features] for params in each], axis=0, dtype=float)
        w0 = np.mean([params["w0"] for params in each])
        return {"w0": np.array(w0), "w": w.astype(V.dtype), "V": V}

    def reset_optimizer(self, first_feature: int = 0) -> None:
        """Forget all past gradients, or those of the features from this one on."""
        for name, state in self.state.items():
            if not state or (first_feature and name not in self.model.per_feature):
                continue
            where = slice(first_feature, None) if first_feature else ...
            if self.model.has_kernel and state[-1].ndim > 1:
                # Some kernels update the padding too. Its gradient is 0, and 0 / √0 would be NaN.
                as_lines(state[-1])[where] = ACCUMULATOR
                if self.optimizer == "adagrad":
                    continue
            for array in state:
                array[where] = ACCUMULATOR if self.optimizer == "adagrad" else 0

    def pooled_state(self) -> dict[str, tuple[Array, ...]]:
        """Return the optimizer's state with only the mean of each vector, which nearly serves."""
        return {name: tuple(self._pooled(name, a) for a in own) for name, own in self.state.items()}

    def allocate_pooled_state(self, optimizer: str) -> None:
        self.optimizer, self.is_pooled = optimizer, True
        for name, theta in self.params.items():
            ones = (np.ones_like(self._pooled(name, theta)) for _ in range(STATE_ARRAYS[optimizer]))
            self.state[name] = tuple(ones)

    def _pooled(self, name: str, array: Array) -> Array:
        # Only in FM and FFM do all k factors have gradients of like size.
        has_vectors = name == "V" and self.model.is_multilinear
        return array.mean(-1, keepdims=True) if has_vectors else array

    def resized(self, n_features: int, n_fields: int, optimizer: str) -> Weights:
        """Return weights of this size to train further. They share these arrays if they can."""
        old = len(self.counts)
        fits = old == n_features or (self.model.has_kernel and n_features <= self.capacity)
        same_fields = n_fields <= self.n_fields or not self.model.field_aware
        if self.is_pooled or not (fits and same_fields and optimizer == self.optimizer):
            return self._copied(n_features, n_fields, optimizer)
        new = replace(self, params=dict(self.params), state=dict(self.state), cache={})
        if n_features > old:
            for name in self.model.per_feature:
                block = [lengthened(a, n_features) for a in (self.params[name], *self.state[name])]
                for array in block:  # threads, or a call that failed, may have used these rows
                    as_lines(array)[old:] = 0
                new.params[name], new.state[name] = block[0], tuple(block[1:])
            for name in (*FEATURE_STATISTICS, "rates"):
                setattr(new, name, lengthened(getattr(self, name), n_features))
            new.paired[old:], new.counts[old:], new.magnitudes[old:] = True, 0, 1
            new.reset_optimizer(old)
        return new

    def _copied(self, n_features: int, n_fields: int, optimizer: str) -> Weights:
        # A model that has grown once will grow again, and must not be copied each time.
        room = n_features // 4 + 1024 if n_features > len(self.counts) else 0
        shape, dtype = (n_features, n_fields), self.counts.dtype
        new = Weights.zeros(self.model, self.loss, shape, dtype, optimizer, room)
        vars(new).update({name: getattr(self, name) for name in _PROGRESS})
        for name in FEATURE_STATISTICS:
            getattr(new, name)[: len(self.counts)] = getattr(self, name)
        new.steps = self.steps if optimizer == self.optimizer else 0
        for name, theta in self.params.items():
            known: Any = (*map(slice, theta.shape), ...)
            new.params[name][known] = theta
            if optimizer == self.optimizer:
                for array, old in zip(new.state[name], self.state[name], strict=True):
                    array[known] = old
            elif optimizer == "adagrad":  # from G = 1, the first steps would undo the training
                rows = self.counts if name in self.model.per_feature else self.counts.max()
                new.state[name][0][known].T[...] += PAST_SQUARES * rows
            elif optimizer == "adam":  # so would they from v = 0
                new.state[name][1][known] = 1
        return new

    def replace_by_linear(self, linear: Weights) -> None:
        """Take a linear model's w0 and w, and drop V for good."""
        self.params["V"][...], self.paired[...], self.is_linear = 0, False, True
        self.counts[...], self.magnitudes[...] = linear.counts, linear.magnitudes
        self.epochs, self.steps = linear.epochs, linear.steps * (self.optimizer == linear.optimizer)
        self.scales, self.digest, self.sketch = linear.scales, linear.digest, linear.sketch
        self.reset_optimizer()
        for name in ("w0", "w"):
            ours, theirs = ((one.params[name], *one.state[name]) for one in (self, linear))
            n_alike = len(ours) if self.optimizer == linear.optimizer else 1
            for array, values in zip(ours[:n_alike], theirs, strict=False):
                array[...] = values

    def back_up(self, features: Array, more: Arrays, file: IO[bytes]) -> Callable[[], None]:
        """Write to `file` all that training on `features` can change, here and in `more` blocks.

        Return the function that restores it.
        """
        parts: list[tuple[Array, Any]] = [
            (getattr(self, name), features) for name in FEATURE_STATISTICS
        ]
        for name, theta in [*self.params.items(), *more.items()]:
            arrays = (theta, *self.state[name]) if theta is self.params[name] else (theta,)
            is_per_feature = name in self.model.per_feature
            parts += [(array, features if is_per_feature else ...) for array in arrays]
        pieces = [(array, some) for array, where in parts for some in in_blocks(array, where)]
        for array, some in pieces:
            file.write(array[some].tobytes())

        def restore() -> None:
            file.seek(0)
            for array, some in pieces:
                now = array[some]
                array[some] = np.frombuffer(file.read(now.nbytes), now.dtype).reshape(now.shape)

        return restore

    def are_finite(self, features: Any = ...) -> bool:
        """Return whether the shared parameters, and those of these features, are finite."""
        per_feature = self.model.per_feature
        parts = (theta[features if n in per_feature else ...] for n, theta in self.params.items())
        with np.errstate(all="ignore"):
            return all(np.isfinite(np.einsum(part, range(part.ndim), [])) for part in parts)

    def rng(self, purpose: int) -> np.random.Generator:
        """Return a random stream that depends only on the seed, its purpose and the epoch."""
        return np.random.default_rng([self.seed, purpose, self.epochs])


def in_blocks(array: Array, rows: Any) -> Iterator[Any]:
    """Cut these rows of `array` (or ..., for all of it) into pieces that are cheap to copy."""
    if rows is ...:
        return iter([...])
    step = max(BLOCK // max(math.prod(array.shape[1:]), 1), 1)
    return (rows[start : start + step] for start in range(0, len(rows), step))


def require_room(shapes: Shapes, dtype: Any, copies: int) -> None:
    """Refuse a model that can't be trained with this many arrays the size of its largest block."""
    largest = max(shapes.values(), key=lambda shape: (math.prod(shape), len(shape))) or (1,)
    n_rows = largest[0] + spare_rows(largest[0])
    numbers = n_rows * ((padded(math.prod(largest[1:])) + 1) * copies + 12)
    require_memory(
        numbers * np.dtype(dtype).itemsize,
        f"Training factors of shape {' × '.join(f'{size:,}' for size in largest)}",
        f"Reduce {setting('n_factors')}, the features (hash them, raise {setting('min_count')}, or "
        "renumber them without gaps) or, for FFM, the fields.",
    )


def _new_block(
    model: Model, name: str, shape: tuple[int, ...], dtype: Any, count: int, spare: int
) -> list[Array]:
    """Allocate a block of parameters, followed by each array of its optimizer's state."""
    if not model.has_kernel:
        return [np.zeros(shape, dtype) for _ in range(count)]
    if not shape:  # the bias is always float64, for targets far from zero
        return [np.zeros(()) for _ in range(count)]
    if name not in model.per_feature:
        return [aligned_zeros(shape, dtype) for _ in range(count)]
    return side_by_side(count, shape, dtype, spare)  # a step reads them together
