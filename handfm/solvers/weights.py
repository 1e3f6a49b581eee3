"""`Weights`: all that training changes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple

import numpy as np

from handfm.data.layout import aligned_zeros, as_lines, lengthened, padded, side_by_side, spare_rows
from handfm.data.limits import require_memory
from handfm.data.messages import setting
from handfm.data.rows import Array
from handfm.data.survey import BLOCK, Scales
from handfm.losses import Loss
from handfm.models.base import Model, Shapes, Sizes
from handfm.reference.batch import Arrays

STATE_ARRAYS = {"sgd": 0, "adagrad": 1, "adam": 2}  # how many each block of parameters has
ACCUMULATOR = 1.0  # AdaGrad's G starts here, so a feature's first few rows move it gently
FACTS = ("paired", "counts", "magnitudes")  # what is known of each feature
START, SHARED_START, SPLIT, ORDER, DROPOUT, THREADS = range(6)  # the purposes of the random streams


class Draw(NamedTuple):
    """What one sweep of a sampler drew. It never changes."""

    sweep: int  # counted from the start of the chain on these rows
    params: Arrays
    noise_std: float  # of a target around its score
    cache: dict[str, Any]


@dataclass(eq=False)
class Weights:
    """The parameters under the reference's names, and what is needed to train them further."""

    model: Model
    loss: Loss
    sizes: Sizes
    n_fields: int
    params: Arrays
    state: dict[str, tuple[Array, ...]]  # each block's optimizer state
    paired: Array  # (features,) False where a feature joins no pair
    counts: Array  # (features,) training rows that have each feature; at 0, its V is 0
    magnitudes: Array  # (features,) the typical size of its values
    rates: Array  # (features, 4) scratch for SGD: the units and the λ of w and V
    capacity: int  # how many features the arrays' memory has room for
    optimizer: str = "sgd"
    seed: int = 0  # with `epochs`, this is the whole random state
    epochs: int = 0
    steps: int = 0
    scales: Scales = Scales()
    digest: str | None = ""  # of the rows last counted. The first format version had none
    offset: float = 0.0  # score = offset + gain × the formula's. Only a user's own model needs them
    gain: float = 1.0
    cache: dict[str, Any] = field(default_factory=dict)  # a backend's views of the arrays
    draws: tuple[Draw, ...] = ()  # if there are any, they are the model, and `params` is scratch

    @classmethod
    def zeros(
        cls,
        model: Model,
        loss: Loss,
        sizes: Sizes,
        shape: tuple[int, int],
        dtype: Any,
        optimizer: str = "sgd",
        room: int = 0,
    ) -> Weights:
        """An untrained model for `shape` = (features, fields), with `room` for more features."""
        n, n_fields = shape[0], max(shape[1], 1)
        spare = room + spare_rows(n + room)
        params, state, count = {}, {}, 1 + STATE_ARRAYS[optimizer]
        # A step needs a feature's four rates, its w and w's state together: half a cache line.
        numbers = aligned_zeros((n, 8), dtype, spare)
        for name, block in model.shapes(n, n_fields, sizes).items():
            if model.has_kernel and name == "w":
                params[name], *arrays = numbers.T[4 : 4 + count]
            else:
                params[name], *arrays = _new_block(model, name, block, dtype, count, spare)
            state[name] = tuple(arrays)
        paired, counts, magnitudes = (aligned_zeros((n,), t, spare) for t in (bool, dtype, dtype))
        facts = paired, counts, magnitudes, numbers[:, :4]
        weights = cls(model, loss, sizes, n_fields, params, state, *facts, n + room, optimizer)
        weights.paired[...], weights.magnitudes[...] = True, 1
        weights.reset_optimizer()
        return weights

    def model_params(self, features: Any = ...) -> Arrays:
        """The parameters that give the model's score, cut down to these features.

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
            if self.model.has_kernel and name in self.model.per_feature and state[-1].ndim > 1:
                # FFM's kernel updates the padding too. Its gradient is 0, and 0 / √0 would be NaN.
                as_lines(state[-1])[where] = ACCUMULATOR
                if self.optimizer == "adagrad":
                    continue
            for array in state:
                array[where] = ACCUMULATOR if self.optimizer == "adagrad" else 0

    def with_room(self, n_features: int, n_fields: int, optimizer: str) -> Weights:
        """Weights to train further, as large as this. They share these arrays if they can."""
        old = len(self.counts)
        fits = old == n_features or (self.model.has_kernel and n_features <= self.capacity)
        same_fields = n_fields <= self.n_fields or not self.model.field_aware
        if not (fits and same_fields and optimizer == self.optimizer):
            return self._copied(n_features, n_fields, optimizer)
        new = replace(self, params=dict(self.params), state=dict(self.state), cache={})
        if n_features > old:
            for name in self.model.per_feature:
                block = [lengthened(a, n_features) for a in (self.params[name], *self.state[name])]
                for array in block:  # threads, or a call that failed, may have used these rows
                    as_lines(array)[old:] = 0
                new.params[name], new.state[name] = block[0], tuple(block[1:])
            for name in (*FACTS, "rates"):
                setattr(new, name, lengthened(getattr(self, name), n_features))
            new.paired[old:], new.counts[old:], new.magnitudes[old:] = True, 0, 1
            new.reset_optimizer(old)
        return new

    def _copied(self, n_features: int, n_fields: int, optimizer: str) -> Weights:
        # A model that has grown once will grow again, and must not be copied each time.
        room = n_features // 4 + 1024 if n_features > len(self.counts) else 0
        shape, dtype = (n_features, n_fields), self.counts.dtype
        new = Weights.zeros(self.model, self.loss, self.sizes, shape, dtype, optimizer, room)
        for name in ("seed", "epochs", "scales", "digest", "offset", "gain"):
            setattr(new, name, getattr(self, name))
        pairs = [(getattr(self, name), getattr(new, name)) for name in FACTS]
        pairs += [(theta, new.params[name]) for name, theta in self.params.items()]
        if optimizer == self.optimizer:
            new.steps = self.steps
            for name, arrays in self.state.items():
                pairs += zip(arrays, new.state[name], strict=True)
        for old, roomy in pairs:
            roomy[(*map(slice, old.shape), ...)] = old
        return new

    def become(self, linear: Weights) -> None:
        """Take a linear model's w0 and w, and drop the pairs. Training further draws V anew."""
        self.params["V"][...], self.paired[...] = 0, False
        self.epochs, self.steps = linear.epochs, linear.steps
        self.reset_optimizer()
        for name in ("w0", "w"):
            ours, theirs = ((one.params[name], *one.state[name]) for one in (self, linear))
            for array, values in zip(ours, theirs, strict=False):  # ours may have no state
                array[...] = values

    def backed_up(self, features: Array, more: Arrays, file: IO[bytes]) -> Callable[[], None]:
        """Write to `file` all that training on `features` can change, here and in `more` blocks.

        Returns the function that puts it back.
        """
        parts: list[tuple[Array, Any]] = [(getattr(self, name), features) for name in FACTS]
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
        """Whether the shared parameters are finite, and those of these features."""
        per_feature = self.model.per_feature
        parts = (theta[features if n in per_feature else ...] for n, theta in self.params.items())
        with np.errstate(all="ignore"):
            return all(np.isfinite(np.einsum(part, range(part.ndim), [])) for part in parts)

    def rng(self, purpose: int) -> np.random.Generator:
        """A random stream that depends on the seed, its purpose and the epoch alone."""
        return np.random.default_rng([self.seed, purpose, self.epochs])


def in_blocks(array: Array, rows: Any) -> Iterator[Any]:
    """These rows of `array` (or ..., for all of it), in pieces that are small to copy."""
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
    """Zeros for a block of parameters, and then for each array of its optimizer state."""
    if not model.has_kernel:
        return [np.zeros(shape, dtype) for _ in range(count)]
    if not shape:  # the bias is always float64, for targets far from zero
        return [np.zeros(()) for _ in range(count)]
    if name not in model.per_feature:
        return [aligned_zeros(shape, dtype) for _ in range(count)]
    return side_by_side(count, shape, dtype, spare)  # needed together, so fetched as one
