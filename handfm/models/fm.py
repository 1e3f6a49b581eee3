"""FM, which has one vector for each feature, and the linear baseline."""

import math
from typing import Any

import numpy as np

from handfm import reference
from handfm.data.rows import Array
from handfm.models.base import Model, Shapes
from handfm.reference.batch import Arrays, Batch


class FM(Model):
    name, reference = "fm", reference.fm
    field_aware, is_multilinear = False, True

    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        return {"w0": (), "w": (n_features,), "V": (n_features, self.n_factors)}

    def factor_unit(self, score_unit: float) -> float:
        return math.sqrt(score_unit)  # an interaction is a product of two vectors

    def partners(self, entries: float, n_fields: int) -> float:
        return max(entries - 1, 1.0)

    def work(self, params: Arrays, n: Any) -> Any:
        return (n + 8) * (params["V"].shape[-1] + 20)

    def interaction_terms(
        self, params: Arrays, batch: Batch, a: Array, b: Array
    ) -> tuple[Array, None]:
        u = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)
        return (u @ u.transpose(0, 2, 1))[:, a, b], None

    def interaction_sums(self, params: Arrays, batch: Batch, share: Array) -> Array:
        """In O(nk), as in `backward`: an entry's partners are the whole sum minus itself."""
        u = params["V"][batch.j] * batch.x[:, :, None]  # (B, n, k)
        shared = u * share[:, :, None]
        return np.einsum("Bnk,Bnk->Bn", u, shared.sum(axis=1, keepdims=True) - shared)


class Linear(FM):
    """An FM whose V stays at 0. Its kernel skips the interactions, and so costs less."""

    name, has_interactions = "linear", False
