"""The adapter for a user's own model: three functions, whose results it checks."""

import math
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from handfm.data.rows import Array
from handfm.models.base import Model, Shapes
from handfm.reference.batch import Arrays, Batch

SIGNATURES = {
    "start": "rng, n_features, n_fields, n_factors",
    "forward": "params, batch",
    "backward": "params, batch, cache, d_score",
}


class NotFiniteError(FloatingPointError, ValueError):
    """A score or a gradient is NaN or infinite."""


class OwnModel(Model):
    """Adapts a module, or any object, that has `start`, `forward` and `backward`."""

    name, field_aware = "own", True
    has_kernel = is_multilinear = False
    per_feature: tuple[str, ...] = ()  # `start` finds these

    def __init__(self, source: Any, n_factors: int = 1) -> None:
        for function, arguments in SIGNATURES.items():
            if not callable(getattr(source, function, None)):
                raise ValueError(
                    f"The model has no function {function}({arguments}). It must be a module, or "
                    f"any object, with the functions {', '.join(SIGNATURES)}. Got {source!r}."
                )
        self.source, self.n_factors = source, n_factors
        self._declared = getattr(source, "PER_FEATURE", None)
        if isinstance(self._declared, str):  # ("V") for ("V",)
            self._declared = (self._declared,)

    @property
    def reference(self) -> Any:
        return self

    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        params = self.start(np.random.default_rng(0), n_features, n_fields, self.n_factors)
        return {name: theta.shape for name, theta in params.items()}

    # The formula is unknown, so these assume that every entry interacts with every other.

    def factor_unit(self, score_unit: float) -> float:
        return math.sqrt(score_unit)

    def partners(self, entries: float, n_fields: int) -> float:
        return max(entries - 1, 1.0)

    def work(self, params: Arrays, n: Any) -> Any:
        return (n * n + 8) * max((params[name][0].size for name in self.per_feature), default=1)

    def interaction_terms(self, params: Arrays, batch: Batch, a: Array, b: Array) -> NoReturn:
        raise NotImplementedError("A user's own model does not name its terms.")

    def start(
        self, rng: np.random.Generator, n_features: int, n_fields: int, n_factors: int
    ) -> Arrays:
        """Return the initial parameters as new float64 arrays, and set `per_feature`."""
        params = self._blocks("start", self.source.start(rng, n_features, n_fields, n_factors))
        params = {name: np.array(theta, np.float64) for name, theta in params.items()}
        names = self._declared
        if names is None:  # those that get another row when there is another feature
            wider = self.source.start(np.random.default_rng(0), n_features + 1, n_fields, n_factors)
            names = [name for name in params if np.shape(wider[name])[:1] != params[name].shape[:1]]
            names = [name for name in names if len(params[name]) == n_features]
        for name in names:
            if name not in params or params[name].shape[:1] != (n_features,):
                found = f"gave it the shape {params[name].shape}" if name in params else "has none"
                raise ValueError(
                    f"PER_FEATURE names the block {name!r}, but start {found}. Such a block has a "
                    f"row for each of the {n_features} features."
                )
        self.per_feature = tuple(names)
        return params

    def forward(self, params: Arrays, batch: Batch) -> tuple[Array, Any]:
        """Return the (B,) scores, and the cache."""
        result = self.source.forward(params, batch)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ValueError("forward must return two things: the scores, and a cache.")
        if np.shape(result[0]) != (len(batch.x),):
            raise ValueError(
                f"forward gave scores of shape {np.shape(result[0])}. There must be one for each "
                f"row, which is {(len(batch.x),)}."
            )
        return np.asarray(result[0]), result[1]

    def backward(self, params: Arrays, batch: Batch, cache: Any, d_score: Array) -> Arrays:
        """Return each block's gradient: for each entry if the block is per feature, else whole."""
        gradients = self._blocks("backward", self.source.backward(params, batch, cache, d_score))
        for name in gradients.keys() - params.keys():
            raise ValueError(
                f"backward gave a gradient for {name!r}, which is no block. The blocks are "
                f"{', '.join(params)}."
            )
        for name, theta in params.items():
            if name not in gradients:
                raise ValueError(f"backward gave no gradient for the block {name!r}. Add one.")
            shape, is_per_feature = gradients[name].shape, name in self.per_feature
            wanted = batch.j.shape + theta.shape[1:] if is_per_feature else theta.shape
            if shape != wanted and (self._declared is not None or shape != theta.shape):
                rule = "summed over the rows, unless PER_FEATURE names it"
                raise ValueError(
                    f"The gradient of the block {name!r} has shape {shape}, and must have "
                    f"{wanted}: {'one for each entry of each row' if is_per_feature else rule}."
                )
        return gradients

    @staticmethod
    def _blocks(function: str, returned: Any) -> Arrays:
        if not (isinstance(returned, Mapping) and returned):
            raise ValueError(
                f"{function} must return a dict with an array for each block, and returned "
                f"{type(returned).__name__}."
            )
        blocks = {name: np.asarray(block) for name, block in returned.items()}
        for name, block in blocks.items():
            if not isinstance(name, str) or block.dtype.kind not in "fiub":
                raise ValueError(
                    f"{function} gave the block {name!r} as {block.dtype}. A block has a name, and "
                    "is an array of real numbers."
                )
            if not np.isfinite(block).all():
                raise NotFiniteError(
                    f"{function} gave NaN or infinity for the block {name!r}. Look for a division "
                    "by zero, which padding (x = 0) can cause, or for an overflow."
                )
        return blocks
