"""`Model`: what solvers and estimators need to know about a model.

Whatever depends on the formula is abstract, so a new model can't inherit another's by mistake.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from handfm.data.rows import Array
from handfm.data.statistics import Scales
from handfm.reference.batch import PER_FEATURE, Arrays, Batch

Shapes = dict[str, tuple[int, ...]]
PAIR_BLOCK = 2**19  # numbers in the largest array that `interaction_terms` makes at a time


@dataclass
class Model(ABC):
    """A formula for the score, with its hyperparameters. It knows no loss and no solver."""

    n_factors: int

    name: ClassVar[str]  # in saved files, and of its file in `kernels`
    field_aware: ClassVar[bool]  # whether each entry needs a field
    is_multilinear: ClassVar[bool]  # whether the score is linear in each parameter, as ALS needs
    has_kernel: ClassVar[bool] = True
    has_interactions: ClassVar[bool] = True
    has_network: ClassVar[bool] = False
    driver: ClassVar[str] = "driver"  # the file in `kernels` that has its `Predictor` and `Trainer`

    @property
    @abstractmethod
    def reference(self) -> Any:
        """Its `start`, `forward` and `backward`, in NumPy."""

    # Its parameters.

    @property
    def sizes(self) -> dict[str, Any]:
        """The hyperparameters that decide the shapes, and so can't change once it is trained."""
        return {"n_factors": int(self.n_factors)}

    @property
    def per_feature(self) -> tuple[str, ...]:
        """The blocks of parameters that have a row for each feature. All rows share the others."""
        return PER_FEATURE

    @abstractmethod
    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        """Return the shape of each block of parameters."""

    @abstractmethod
    def factor_unit(self, score_unit: float) -> float:
        """Return the size of V that gives scores of this size."""

    def entries_per_field(self, entries: float, n_fields: int) -> float:
        """Return how many of a row's entries share a field, if the formula has fields."""
        return 1.0

    @abstractmethod
    def partners(self, entries: float, n_fields: int) -> float:
        """Return how many other vectors each vector interacts with, in a row of this length."""

    # Its cost and limits.

    @abstractmethod
    def work(self, params: Arrays, n: Any) -> Any:
        """Estimate how many numbers a kernel's step touches, for rows of n entries."""

    def memory(self, params: Arrays, n: int) -> int:
        """Estimate how many numbers the reference holds at once, for a row of n entries."""
        return self.work(params, n)

    def require_short_rows(self, longest: int) -> None:  # noqa: B027
        """Refuse a row of this many entries if it is too long."""

    # Optional parts: blocks besides w0, w and V, dropout, and pretraining.

    def initialize_shared(
        self, rng: Generator, scales: Scales, score_unit: float, n_fields: int
    ) -> Arrays:
        """Return the initial values of the other blocks."""
        return {}

    def shared_units(self, score_unit: float, n_fields: int) -> dict[str, float]:
        """Return the size that counts as 1 in each of the other blocks."""
        return {}

    def shared_penalties(self) -> dict[str, float]:
        """Return λ for those of the other blocks that have one."""
        return {}

    @property
    def decayed_blocks(self) -> list[str]:
        """The blocks to which weight decay applies, if the solver has it."""
        return []

    def amplification(self, params: Arrays, scales: Scales, score_unit: float) -> float:
        """Return about how much the other blocks can enlarge one interaction."""
        return 1.0

    def dropout_masks(self, rng: Generator, n_rows: int) -> Array | None:
        """Return a mask for each of so many training steps, or None without dropout."""
        return None

    def pretraining(self) -> tuple[Model, int] | None:
        """Return a simpler model that trains w0, w and V first, and its number of epochs."""
        return None

    # Optional too: a score for each class. Without it, each class needs a model of its own.

    @property
    def score_shape(self) -> tuple[int, ...]:
        return ()

    def with_classes(self, n_classes: int) -> Model:
        return self

    def of_class(self, params: Arrays, c: int) -> Arrays:
        """Return the parameters of a model whose only score is that of class c."""
        return params

    # Its pairwise interactions, which `explain` lists.

    @abstractmethod
    def interaction_terms(
        self, params: Arrays, batch: Batch, a: Array, b: Array
    ) -> tuple[Array, Array | None]:
        """Return what entries a[p] and b[p] add to each score, and any attention: (B, P)."""

    def interaction_sums(self, params: Arrays, batch: Batch, share: Array) -> Array:
        """For each entry a, sum share[b] × their interaction over its partners b. (B, n)."""
        B, n = batch.x.shape
        a, b = np.triu_indices(n, 1)
        terms = np.zeros((B, n, n))
        terms[:, a, b] = terms[:, b, a] = self.interaction_terms(params, batch, a, b)[0]
        return np.einsum("Bab,Bb->Ba", terms, share)

    def network_term(self, params: Arrays, batch: Batch) -> Array:
        """Return the (B,) part of the scores that no entry or pair owns, if it `has_network`."""
        raise NotImplementedError

    def numbers_per_pair(self, params: Arrays) -> int:
        """Return the length of the longest vector that one pair of entries needs."""
        return max(theta.shape[-1] for theta in params.values() if theta.ndim > 1)

    def _pair_blocks(self, params: Arrays, n_pairs: int) -> list[slice]:
        step = max(PAIR_BLOCK // self.numbers_per_pair(params), 1)
        return [slice(start, start + step) for start in range(0, n_pairs, step)]
