"""FFM, in which each feature has a vector for each field."""

import math
from typing import Any

import numpy as np

from handfm import reference
from handfm.data.rows import Array
from handfm.models.base import Model, Shapes
from handfm.reference.batch import Arrays, Batch


class FFM(Model):
    name, reference = "ffm", reference.ffm
    field_aware = is_multilinear = True

    def shapes(self, n_features: int, n_fields: int) -> Shapes:
        return {"w0": (), "w": (n_features,), "V": (n_features, n_fields, self.n_factors)}

    def factor_unit(self, score_unit: float) -> float:
        return math.sqrt(score_unit)  # an interaction is a product of two vectors

    def entries_per_field(self, entries: float, n_fields: int) -> float:
        return max(entries / n_fields, 1.0)

    def partners(self, entries: float, n_fields: int) -> float:
        return self.entries_per_field(entries, n_fields)  # each vector is used with one field

    def work(self, params: Arrays, n: Any) -> Any:
        _, F, k = params["V"].shape
        return (n + 8) * (np.minimum(n, F) * k + 20)

    def memory(self, params: Arrays, n: int) -> int:
        _, F, k = params["V"].shape
        return (n + F) * F * k

    def interaction_terms(
        self, params: Arrays, batch: Batch, a: Array, b: Array
    ) -> tuple[Array, None]:
        V, j, f, dots = params["V"], batch.j, batch.f, np.zeros((len(batch.x), len(a)))
        for part in self._pair_blocks(params, len(a)):
            V_a, V_b = V[j[:, a[part]], f[:, b[part]]], V[j[:, b[part]], f[:, a[part]]]  # (B, P, k)
            dots[:, part] = np.einsum("BPk,BPk->BP", V_a, V_b, dtype=float)
        return dots * batch.x[:, a] * batch.x[:, b], None

    def interaction_sums(self, params: Arrays, batch: Batch, share: Array) -> Array:
        """As in `forward`, the entries of each field are summed before they are multiplied."""
        (B, n), (_, F, k) = batch.x.shape, params["V"].shape
        if 2 * n < F:  # there are far fewer pairs of entries than pairs of fields
            return super().interaction_sums(params, batch, share)
        row, a = np.ogrid[:B, :n]
        u = params["V"][batch.j] * batch.x[:, :, None, None]  # (B, n, F, k)
        members = (batch.f[:, None, :] == np.arange(F)[:, None]) * share[:, None, :]  # (B, F, n)
        S = (members @ u.reshape(B, n, F * k)).reshape(B, F, F, k)  # the sum over each field
        partners = S[row, :, batch.f]  # (B, n, F, k)
        partners[row, a, batch.f] -= u[row, a, batch.f] * share[:, :, None]
        return np.einsum("BnFk,BnFk->Bn", u, partners)
